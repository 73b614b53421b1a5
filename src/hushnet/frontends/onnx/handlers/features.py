"""ONNX-ML's preprocessing. Its constants aren't weights, so it stays with the client."""

import numpy as np

from hushnet.frontends.onnx.handlers.estimators import as_rows
from hushnet.frontends.onnx.site import Site, handles
from hushnet.ir import build
from hushnet.ir.graph import Node, constant, elementwise, reshape


@handles("Scaler")
def _scaler(site: Site) -> Node:
    offset, scale = (np.array(site.attribute(*pair)) for pair in (("offset", 0), ("scale", 1)))
    return (build.cast(site[0], "float32") - offset) * scale


@handles("Imputer")
def _imputer(site: Site) -> Node:
    x, kind = site[0], "float" if site[0].is_float else "int64"
    site.ignore("replaced_value_float", "replaced_value_int64")
    old, new = site.attribute(f"replaced_value_{kind}", 0), site.attribute(f"imputed_value_{kind}s")
    is_old = elementwise("is_nan", x) if np.isnan(old) else elementwise("equal", x, old)
    return build.where(is_old, np.array(new), x)


@handles("Binarizer")
def _binarizer(site: Site) -> Node:
    return build.cast(site[0] > site.attribute("threshold", 0.0), site[0].dtype)


@handles("Normalizer")
def _normalizer(site: Site) -> Node:
    x, norm = build.cast(site[0], "float32"), site.choice("norm", "MAX", "L1", "L2")
    parts = {"MAX": x, "L1": elementwise("abs", x), "L2": x * x}[norm]
    size = build.reduce("max" if norm == "MAX" else "sum", parts, [-1])
    size = elementwise("sqrt", size) if norm == "L2" else size
    return x / (size + build.cast(elementwise("equal", size, 0), "float32"))


def _matches(x: Node, keys: list[float]) -> Node:
    """With a last axis for the keys. A key that isn't a number matches a missing value."""
    x, own = build.unsqueeze(x, [-1]), np.array(keys, x.dtype)
    is_equal = elementwise("equal", x, own)
    if not np.isnan(own).any():
        return is_equal
    return build.where(constant(np.isnan(own)), elementwise("is_nan", x), is_equal)


@handles("OneHotEncoder")
def _one_hot(site: Site) -> Node:
    hot = build.cast(
        _matches(build.cast(site[0], "int64"), site.attribute("cats_int64s")), "float32"
    )
    # Where an unknown category is an error, it makes the result infinite.
    return hot if site.attribute("zeros", 1) else hot + (1 / build.reduce("sum", hot, [-1]) - 1)


@handles("LabelEncoder")
def _label_encoder(site: Site) -> Node:
    site.ignore("default_int64", "default_float")
    keys = site.attribute("keys_floats", None) or site.attribute("keys_int64s")
    if values := site.attribute("values_floats", None):
        dtype, default = "float32", site.attribute("default_float", -0.0)
    else:
        values, dtype = site.attribute("values_int64s"), "int64"
        default = site.attribute("default_int64", -1)
    matches = _matches(site[0], keys)
    chosen = build.reduce("sum", build.where(matches, constant(values, dtype), 0), [-1])
    is_known = build.reduce("sum", build.cast(matches, "float32"), [-1]) > 0.5
    return build.squeeze(build.where(is_known, chosen, default), [-1])


@handles("ArrayFeatureExtractor")
def _extractor(site: Site) -> Node:
    x = site[0] if site[0].rank > 1 else reshape(site[0], (1, -1))
    return build.take(x, -1, site[1].value.ravel())


@handles("FeatureVectorizer")
def _vectorizer(site: Site) -> Node:
    pairs = zip(map(as_rows, site.all()), site.attribute("inputdimensions"), strict=True)
    return build.concat([build.pad(x, -1, 0, width - x.shape[-1]) for x, width in pairs], -1)
