"""What an entry of the config's `datasets` may hold."""

from pydantic import Field, FiniteFloat, PositiveFloat, PositiveInt, field_validator

from faceparity.config.section import Names, Section, Sha256


class Download(Section):
    url: Names
    """One address, or several to try in turn."""
    sha256: Sha256 | None = None
    """Without it, the sha256 of what arrives is only recorded."""


class Drawn(Section):
    """Synthetic faces, written in the data set's format."""

    people: PositiveInt
    """People in all."""
    images: int = Field(default=4, ge=1)
    """Images of each person."""
    shares: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1, 1)
    """Relative sizes of the four groups."""


class Dataset(Section):
    format: str
    """The layout on disk; see docs/data.md."""
    root: str = "."
    """The folder that holds it."""
    images: str | None = None
    """For `table`, the image table. For `bfw`, the image folder, where there are several."""
    pairs: str | None = None
    """The pair file, where the format does not find it by itself."""
    impostors: str | None = None
    """A file of impostor pairs. `pairs` then holds the genuine ones."""
    people: str | None = None
    """A table of attributes by `identity`."""
    attributes: Names | None = None
    """The attributes to report on, the main one first. By default, all that the data has."""
    columns: dict[str, str] = {}
    """The header that your tables have for a column, such as `score: Similarity`."""
    missing: Names = []
    """Words that stand for an unknown value, such as `NA`."""
    bins: dict[str, list[FiniteFloat]] = {}
    """The edges that cut a numeric attribute into bands. An edge is in the band above it."""
    quality: Names = []
    """Numeric columns of image quality. A pair has the lower of its two images' values."""
    clusters: str | None = None
    """A column of the image table whose values FSN and FairCal use instead of k-means."""
    rename: dict[str, str] = {}
    """New names for groups, to merge them or to match another data set."""
    aligned: bool = False
    """The images are already five-point aligned faces, so nothing is detected."""
    downloads: dict[str, Download] = {}
    """Files to fetch when the root holds no images, by file name."""
    accept_terms: bool = False
    """You accept its authors' terms of use, which BFW needs before it is downloaded."""
    drawn: Drawn | None = None
    """Draw synthetic faces instead of reading the root."""
    synthetic: bool = False
    """Label every result from this data set as synthetic."""
    shards: PositiveInt | None = None
    """Jobs per image stage, instead of the top-level setting."""

    @field_validator("bins")
    @classmethod
    def _edges_rise(cls, bins: dict[str, list[float]]) -> dict[str, list[float]]:
        for name, edges in bins.items():
            if not edges or edges != sorted(set(edges)):
                raise ValueError(f"give {name} one or more edges, in rising order")
        return bins

    @property
    def is_synthetic(self) -> bool:
        return self.synthetic or self.drawn is not None
