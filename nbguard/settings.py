"""What `%config Nbguard` can change."""

from traitlets import Float
from traitlets.config import Configurable


class Nbguard(Configurable):
    search_seconds = Float(
        5.0, min=0.0, help="How long one diagnosis may spend reading datasets that cannot be read in bulk."
    ).tag(config=True)


settings = Nbguard()
