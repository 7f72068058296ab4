"""A `Model` in a record, and back. The names of arrays and attributes are the stored format."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fairaa_dask.numerics.design import Design
from fairaa_dask.numerics.feature_maps import FeatureMap, LinearMap
from fairaa_dask.numerics.kernels import CALLABLE, Kernel, KernelMap
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.model import Fairness, Mixer, Model, OutlierRule, Predictor
from fairaa_dask.storage.codec import Record


def add_model(record: Record, model: Model, mixers: Mapping[str, type[Mixer]]) -> None:
    """Add all that `transform` needs: the feature map, A, U, and any kernel, predictor or mixer.

    `mixers` holds each kind of mixer by the name under which it is stored.
    """
    design, predictor, feature_map = (
        model.fairness.design,
        model.fairness.predictor,
        model.feature_map,
    )
    facts: dict[str, Any] = {"ridge": model.ridge, "levels": design.levels, "weight": design.weight}
    record.attrs["model"] = facts
    record.add("model_archetypes", "archetype component", model.A)
    record.add("model_multipliers", "z_row archetype", model.U)
    record.add("model_z", "z_moment z_row", [design.mean, design.variance, design.scale])
    inputs = feature_map.linear
    record.add("model_centre", "feature", inputs.centre)
    record.add("model_factor", "feature", inputs.factor)
    if isinstance(feature_map, KernelMap):
        function = (
            CALLABLE if callable(feature_map.kernel.function) else feature_map.kernel.function
        )
        facts["kernel"] = {"function": function, "params": feature_map.kernel.params}
        facts["kernel"] |= {
            "rowwise": feature_map.kernel.rowwise,
            "standardized": feature_map.standardized,
        }
        record.add("kernel_landmarks", "landmark_row landmark_column", feature_map.landmarks)
        record.add("kernel_centre", "landmark", feature_map.centre)
        record.add("kernel_basis", "landmark component", feature_map.basis)
    if predictor:
        facts["predictor_levels"] = predictor.levels
        record.add("predictor_factor", "feature", predictor.inputs.factor)
        record.add("predictor_coefficients", "prediction feature", predictor.coefficients)
        record.add("predictor_intercept", "prediction", predictor.intercept)
    if model.mixer:
        name = next(name for name, kind in mixers.items() if type(model.mixer) is kind)
        facts[name], arrays = model.mixer.stored()
        for array, (dims, values) in arrays.items():
            record.add(array, dims, values)
    if model.outliers:
        _add_outlier_rule(record, model.outliers)


def read_model(record: Record, mixers: Mapping[str, type[Mixer]]) -> Model:
    """The model that `add_model` stored."""
    facts, predictor = record.attrs["model"], None
    ignores_gaps = record.attrs["params"]["missing"] == "ignore"
    inputs = LinearMap(record["model_centre"], record["model_factor"], ignores_gaps)
    feature_map: FeatureMap = inputs
    if stored := facts.get("kernel"):
        kernel = Kernel(stored["function"], stored["params"], stored["rowwise"])
        feature_map = KernelMap(
            centre=record["kernel_centre"],
            inputs=inputs,
            standardized=stored["standardized"],
            kernel=kernel,
            landmarks=record["kernel_landmarks"],
            basis=record["kernel_basis"],
        )
    if "predictor_levels" in facts:
        predictor = Predictor(
            LinearMap(inputs.centre, record["predictor_factor"]),
            tuple(facts["predictor_levels"]),
            record["predictor_coefficients"],
            record["predictor_intercept"],
        )
    arrays = {name: record[name] for name in record.variables}
    found = [kind.restored(facts[name], arrays) for name, kind in mixers.items() if name in facts]
    design = Design(tuple(facts["levels"]), facts["weight"], *record["model_z"])
    grouping = Grouping.restored(stored) if (stored := facts.get("cells")) else None
    bands = grouping if grouping and grouping.has_bands else None
    return Model(
        feature_map,
        Fairness(design, predictor, bands),
        record["model_archetypes"],
        record["model_multipliers"],
        facts["ridge"],
        found[0] if found else None,
        _outlier_rule(record, inputs) if "outliers" in facts else None,
    )


def _add_outlier_rule(record: Record, rule: OutlierRule) -> None:
    record.attrs["model"]["outliers"] = {"ridge": rule.ridge, "cutoff": rule.cutoff}
    record.add("trim_centre", "feature", rule.feature_map.centre)
    record.add("trim_factor", "feature", rule.feature_map.factor)
    record.add("trim_archetypes", "trim_archetype feature", rule.A)


def _outlier_rule(record: Record, inputs: LinearMap) -> OutlierRule:
    feature_map = replace(inputs, centre=record["trim_centre"], factor=record["trim_factor"])
    return OutlierRule(feature_map, record["trim_archetypes"], **record.attrs["model"]["outliers"])
