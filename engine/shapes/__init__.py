"""Python types as JSON: a schema for the model, and the conversions in both directions."""

from .schemas import check, is_strict
from .shape import Shape, shape_of
from .writing import to_json

__all__ = ["Shape", "check", "is_strict", "shape_of", "to_json"]
