"""Formats that store each column's type: Parquet, R, SAS and Stata."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.errors import DataError

_SECONDS = {"secs": 1, "mins": 60, "hours": 3_600, "days": 86_400, "weeks": 604_800}


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with path.open("rb") as stream:
        table = pyarrow.parquet.ParquetFile(stream).read().to_pandas(integer_object_nulls=True, date_as_object=False)
    return table.reset_index(drop=not any(table.index.names))


def read_statistical(path: Path, encoding: str | None) -> pd.DataFrame:
    import pyreadstat

    readers: dict[str, Any] = {
        ".sas7bdat": pyreadstat.read_sas7bdat,
        ".xpt": pyreadstat.read_xport,
        ".dta": pyreadstat.read_dta,
    }
    table, about = readers[path.suffix.lower()](str(path), encoding=encoding, dates_as_pandas_datetime=True)
    for name, labels in about.variable_value_labels.items():
        # A number with a few labelled values, such as 0 = "none", stays a number.
        codes = sorted(table[name].dropna().unique())
        if all(code in labels for code in codes):
            levels = list(dict.fromkeys(labels[code] for code in codes))
            table[name] = pd.Categorical(table[name].map(labels), levels)
    return table


def read_rds(path: Path) -> pd.DataFrame:
    import rdata

    constructors = {**rdata.conversion.DEFAULT_CLASS_MAP, "Date": _date, "POSIXct": _moment, "difftime": _duration}
    constructors |= {"factor": _factor, "ordered": _factor}

    class Converter(rdata.conversion.SimpleConverter):
        def _convert_next(self, data: Any) -> Any:
            is_text = isinstance(data, rdata.parser.RObject) and data.info.type is rdata.parser.RObjectType.STR
            if not is_text or data.attributes is not None:
                return super()._convert_next(data)
            # Plain text needs none of the general work, and each distinct cell is decoded once.
            keys = [(cell.value, cell.info.gp) for cell in data.value]
            texts = {
                key: rdata.conversion.convert_char(cell, default_encoding="utf-8")
                for key, cell in dict(zip(keys, data.value)).items()
            }
            return np.array([texts[key] for key in keys], dtype=object)  # not each as wide as the longest

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns of each class that adds nothing to a table, such as tbl_df
        parsed = rdata.parser.parse_file(path)
        parsed.object.attributes = _essential(parsed.object.attributes)
        table = Converter(constructors, default_encoding="utf-8").convert(parsed)
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"{path} does not hold a data frame. In R, save one with saveRDS(data, file).")
    return table.rename(columns=str).reset_index(drop=True)


def _essential(attributes: Any) -> Any:
    """R's list of attributes without extras, such as the functions in nlme's grouped data, which rdata rejects."""
    if attributes is None or attributes.tag is None:
        return attributes
    first, rest = attributes.value
    name = (attributes.tag.referenced_object or attributes.tag).value.value
    attributes.value = (first, _essential(rest))
    return attributes if name in (b"names", b"row.names", b"class") else attributes.value[1]


def _factor(codes: Any, attributes: Mapping[str, Any]) -> Any:
    return pd.Categorical.from_codes(np.ma.filled(codes, 0) - 1, attributes["levels"], "ordered" in attributes["class"])


def _span(values: Any, seconds: int) -> Any:
    microseconds = np.ma.filled(values.astype(float), np.nan) * (seconds * 1e6)
    return pd.array(microseconds.round().astype("timedelta64[us]"))


def _date(values: Any, attributes: Mapping[str, Any]) -> Any:
    return pd.Timestamp("1970-01-01") + _span(values, _SECONDS["days"])


def _moment(values: Any, attributes: Mapping[str, Any]) -> Any:
    return pd.Timestamp("1970-01-01") + _span(values, 1)


def _duration(values: Any, attributes: Mapping[str, Any]) -> Any:
    return _span(values, _SECONDS[attributes["units"][0]])
