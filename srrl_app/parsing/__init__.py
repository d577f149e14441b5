"""Parse typed values into the vocabulary's types, for options, REST parameters and tables."""

from srrl_app.parsing.cases import parse_case, parse_field, parse_point, parse_value

__all__ = ["parse_case", "parse_field", "parse_point", "parse_value"]
