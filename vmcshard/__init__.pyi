from . import models as models
from .cluster.dealing import shard as shard
from .cluster.startup import initialize as initialize
from .cluster.startup import rank_info as rank_info
from .config.compute import Compute as Compute
from .config.optimizer import MARCH as MARCH
from .config.optimizer import SPRING as SPRING
from .config.optimizer import SR as SR
from .config.optimizer import Whitened as Whitened
from .config.sampler import Direct as Direct
from .config.sampler import Metropolis as Metropolis
from .config.sampler import Tempering as Tempering
from .config.stage import Stage as Stage
from .driver import VMC as VMC
from .errors import InputError as InputError
from .errors import RunError as RunError
from .estimators.statistics import Estimate as Estimate
from .parallel.exchange import gather as gather
from .runfile.loading import load as load

__version__: str
