"""Training parameters: their declarations, and reading them from what users write."""

from hornbeam.params.declarations import DECLARATIONS, Params
from hornbeam.params.reading import FIELD_OF, UserParams, as_dict, read_params
from hornbeam.params.resolving import for_columns

__all__ = ["DECLARATIONS", "FIELD_OF", "Params", "UserParams", "as_dict", "for_columns", "read_params"]
