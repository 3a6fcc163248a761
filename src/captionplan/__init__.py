"""Image captioners that plan before they write.

The `captionplan` command is the public interface. Modules under this package are internal.
"""

__version__ = "0.1.0"
