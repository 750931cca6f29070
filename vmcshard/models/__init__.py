"""Built-in wave functions. Each is a Flax module from spins (..., sites) to log ψ (...)."""

from vmcshard.models.cnn import CNN as CNN
from vmcshard.models.jastrow import Jastrow as Jastrow
from vmcshard.models.pair.ansatz import PairProduct as PairProduct
from vmcshard.models.pair.ansatz import Pfaffian as Pfaffian
from vmcshard.models.rbm.ansatz import RBM as RBM
from vmcshard.models.vit import ViT as ViT
