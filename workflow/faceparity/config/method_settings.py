"""What `method_settings` may hold for each method. The defaults are the papers'."""

from pydantic import ConfigDict, PositiveInt

from faceparity.config.section import Section


class Agenda(Section):
    episodes: PositiveInt = 100
    identity_epochs: PositiveInt = 50
    """Before the first episode."""
    discriminator_epochs: PositiveInt = 25
    """For the new discriminators of every tenth episode."""
    episode_epochs: PositiveInt = 5
    """For each side, in every episode."""


class Pass(Agenda):
    identity_epochs: PositiveInt = 100
    discriminator_epochs: PositiveInt = 100


class Ftc(Section):
    epochs: PositiveInt = 50


class Erase(Section):
    match_covariance: bool = False
    """Also give the groups the same covariance. It hides more, and costs accuracy."""


class Free(Section):
    """A user's own method takes whatever it is given."""

    model_config = ConfigDict(extra="allow")
