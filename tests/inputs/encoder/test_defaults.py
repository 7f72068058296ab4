"""What a table's columns are taken for by default, and the tables on which that could go wrong."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, FairAA, KernelAA, load, plot
from fairaa_dask.errors import DataWarning, InputError

pytestmark = pytest.mark.usefixtures("few_trees")
N = 200
QUICK = {"n_init": 1, "random_state": 0}
FAIR = QUICK | {"equalize": "means"}
FIT = "-k 3 --n-init 1 --seed 0 -q --no-audit --overwrite --out result.zarr"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def base(rng):
    return pd.DataFrame({"height": rng.normal(1.7, 0.1, N), "pay": rng.normal(3e4, 4e3, N)}).round(
        2
    )


def csv(frame):
    return frame.to_csv(index=False)


def with_every(values, step, value):
    return np.where(np.arange(len(values)) % step == 1, value, values)


def test_a_frame_is_scaled_and_may_have_gaps_but_an_array_is_not(base):
    base.loc[3, "pay"] = np.nan
    expected = AA(standardize=True, missing="ignore", **QUICK).fit(base.to_numpy())
    model = AA(**QUICK).fit(base)
    assert_allclose(model.archetypes_, expected.archetypes_)
    assert_allclose(model.transform(base), expected.coefficients_, atol=1e-9)
    for refusing, X in ((AA(), base.to_numpy()), (KernelAA(), base), (AA(solver="pgd"), base)):
        with pytest.raises(InputError, match="NaN"):
            refusing.fit(X)
    whole = base.dropna()
    unscaled = AA(scale="none", **QUICK).fit(whole)
    assert_allclose(unscaled.archetypes_, AA(**QUICK).fit(whole.to_numpy()).archetypes_)


def test_a_kernel_of_counts_and_a_kernel_matrix_are_not_scaled(base):
    for kernel, X in (("chi2", base / base.mean()), ("precomputed", pd.DataFrame(np.eye(5) + 1))):
        model = KernelAA(kernel=kernel, **QUICK)
        assert model.fit(X).rss_ == pytest.approx(model.fit(X.to_numpy()).rss_)


@pytest.mark.parametrize("policy", ["drop", "ignore", "mean", "error"])
def test_a_converted_store_remembers_its_policy(base, command, policy):
    gapped = base.assign(pay=with_every(base.pay, 9, np.nan))
    (base if policy == "error" else gapped).to_csv("table.csv", index=False)
    command(f"fit table.csv --missing {policy} {FIT}")
    expected = load("result.zarr")
    command(f"convert table.csv --missing {policy} --out data.zarr")
    command(f"fit data.zarr {FIT}")
    model = load("result.zarr")
    assert model.missing == (None if policy == "ignore" else policy)
    assert_allclose(model.archetypes_, expected.archetypes_)
    if policy != "error":
        assert_allclose(model.transform(gapped), expected.transform(gapped))


IDS = {
    "a counter": ("n", lambda rng: np.arange(N) + 1, False),
    "a counter with holes": ("line", lambda rng: np.cumsum(rng.choice([1, 1, 1, 3], N)), False),
    "a saved index": ("Unnamed: 0", lambda rng: rng.permutation(N), False),
    "a name": ("customerID", lambda rng: rng.choice(10**6, N, replace=False), True),
    "a subject's number": ("SUBJECT_NUMBER", lambda rng: rng.permutation(N) * 3, True),
    "text": ("patient_id", lambda rng: [f"P{n}" for n in rng.permutation(N)], True),
}


@pytest.mark.parametrize(("name", "values", "declared"), IDS.values(), ids=IDS)
def test_an_id_is_no_feature_and_reaches_the_export(base, rng, command, name, values, declared):
    table = base.assign(**{name: values(rng)})
    table.to_csv("table.csv", index=False)
    assert f"Left out {name!r}: taken for the ID" in command(f"fit table.csv {FIT}")
    command("export result.zarr --out rows.csv")
    assert pd.read_csv("rows.csv")[name].tolist() == table[name].tolist()
    with pytest.warns(DataWarning, match="taken for the ID"):
        from_frame = AA(**QUICK).fit(table)
    for model in (load("result.zarr"), from_frame):
        assert model.feature_names_in_.tolist() == ["height", "pay"]
        assert (model.to_xarray()[name].attrs.get("role") == "id") == declared
        assert_allclose(model.transform(base), model.coefficients_, atol=1e-9)


def test_an_id_is_a_feature_if_it_is_asked_for(base, read):
    table = csv(base.assign(day=range(N)))
    for options in ({"columns": ("height", "pay", "day")}, {"as_is": "day"}):
        assert read(table, **options).features == ["height", "pay", "day"]
    assert read(csv(pd.DataFrame({"day": range(N)}))).features == ["day"]


@pytest.mark.parametrize("suffix", ["csv", "dta"])
def test_an_id_names_the_rows_beside_chosen_columns(base, rng, read, tmp_path, suffix):
    table, path = base.assign(SEQN=rng.permutation(N) + 83_000), tmp_path / f"table.{suffix}"
    table.to_csv(path, index=False) if suffix == "csv" else table.to_stata(path, write_index=False)
    result = read(path, columns="pay")
    assert result.features == ["pay"]
    assert_array_equal(result.data["SEQN"], table["SEQN"])
    assert read(path, columns="pay", exclude="SEQN").data.attrs["identities"] == []


def test_an_id_that_repeats_is_left_out_and_names_no_row(base, rng, read):
    result = read(csv(base.assign(store_id=rng.integers(100, 130, N))))
    assert (result.features, result.data.attrs["identities"]) == (["height", "pay"], [])


VALUES = {
    "a sorted count": ("visits", lambda rng: np.sort(rng.poisson(60, N))),
    "a sorted count without ties": ("votes", lambda rng: np.sort(rng.choice(10**5, N, False))),
    "a running total": ("cases", lambda rng: np.cumsum(rng.integers(1, 50, N))),
    "a rank": ("rank", lambda rng: rng.permutation(N) + 1),
    "a word that ends in id": ("paid", lambda rng: rng.choice(10**5, N, False)),
    "a number of things": ("cell_number", lambda rng: rng.choice(10**5, N, False)),
    "an inner diameter": ("ID", lambda rng: rng.normal(20, 2, N).round(3)),
    "minus one and one": ("vote", lambda rng: rng.choice([-1, 1], N)),
    "minus one among counts": ("days", lambda rng: with_every(rng.integers(0, 30, N), 3, -1)),
    "negative amounts": ("balance", lambda rng: with_every(rng.normal(0, 400, N).round(), 9, -999)),
    "an overdraft limit": ("balance", lambda rng: rng.normal(0, 900, N).round().clip(-999)),
    "a fee among zeros": ("fee", lambda rng: with_every(np.zeros(N), 9, -25)),
    "a fee among zeros and cents": (
        "fee",
        lambda rng: with_every(with_every(np.zeros(N), 4, rng.random(N).round(2)), 9, -25),
    ),
    "a code among a few answers": ("answer", lambda rng: with_every(rng.integers(1, 6, N), 9, -9)),
    "a positive code": ("gain", lambda rng: with_every(rng.integers(0, 500, N), 9, 99999)),
}


@pytest.mark.parametrize(("name", "values"), VALUES.values(), ids=VALUES)
def test_values_that_only_look_like_an_id_or_a_code_stay(base, rng, read, name, values):
    table = base.assign(**{name: values(rng), "again": values(rng)})
    result = read(csv(table))
    assert result.features == list(table)
    assert_array_equal(result.rows, table.to_numpy(float))


@pytest.mark.parametrize("code", [-999, -99.9, -9999.0, -32768])
def test_a_conventional_code_is_a_gap(base, read, code):
    table = base.assign(pay=with_every(base.pay, 40, code))
    assert_array_equal(read(csv(table)).rows, table.replace(code, np.nan))
    assert_array_equal(read(csv(table), as_is="pay").rows, table)


def test_another_code_is_a_gap_only_if_it_marks_several_columns(base, rng, read):
    one = base.assign(height=with_every(base.height, 40, -200))
    assert_array_equal(read(csv(one)).rows, one)
    two = one.assign(warmth=with_every(rng.normal(5, 9, N).round(1), 30, -200))
    result = read(csv(two))
    assert_array_equal(result.rows, two.replace(-200, np.nan))
    assert "Took -200 for no data, in 12 values of 'height', 'warmth'" in result.summary.notes[0]


def test_a_code_is_settled_at_the_fit_and_holds_for_any_new_rows(base, command):
    with pytest.warns(DataWarning, match=r"Took -999 .* `as_is=\['pay'\]` keeps it"):
        model = AA(**QUICK).fit(base.assign(pay=with_every(base.pay, 40, -999)))
    new = pd.DataFrame({"height": [-999, 1.9], "pay": [31_000, -999]})
    expected = model.transform(new.replace(-999, np.nan))
    assert_allclose(model.transform(new), expected)
    with pytest.warns(DataWarning, match="by position"):
        assert_allclose(model.transform(new.to_numpy()), expected)
    model.save("model.zarr")
    new.to_csv("new.csv", index=False)
    command("transform model.zarr new.csv --out new.parquet -q")
    assert_allclose(pd.read_parquet("new.parquet").filter(regex=r"\d$"), expected)
    plain = AA(**QUICK).fit(base)
    coded = base.assign(pay=with_every(base.pay, 40, -999))
    assert_allclose(plain.transform(coded)[1], plain.transform(coded[1:2])[0])
    assert not np.allclose(plain.transform(coded), plain.transform(coded.replace(-999, np.nan)))


@pytest.mark.parametrize("na", [[7, "?"], {"pay": [7, "?"], "sex": "?"}, ["p*=7", "?"]])
def test_na_in_python(base, rng, na):
    table = base.assign(pay=with_every(base.pay, 9, np.nan), sex=rng.choice(["f", "m", None], N))
    marked = table.astype({"pay": object}).fillna({"pay": 7, "sex": "?"})
    marked.loc[1, "pay"] = "?"
    found = FairAA(na=na, **FAIR).fit(marked, sensitive_features="sex")
    expected = FairAA(**FAIR).fit(table, sensitive_features="sex")
    assert_allclose(found.archetypes_, expected.archetypes_)
    assert_allclose(found.transform(marked), expected.transform(table))


def test_the_spellings_of_a_label_are_one_label(base, rng, read):
    status = rng.choice(["Married", "Single"], N)
    typed = with_every(with_every(status, 5, np.char.upper(status)), 7, np.char.add(status, ". "))
    clean, table = base.assign(a=status, b=status[::-1]), base.assign(a=typed, b=typed[::-1])
    roles = {"sensitive": "a", "categorical": "b"}
    result, expected = read(csv(table), **roles), read(csv(clean), **roles)
    assert (result.features, result.rows) == (expected.features, expected.rows)
    assert result.groups("a") == status.tolist()
    assert read(csv(table), encoder=expected.summary.encoder).rows == expected.rows
    assert len(set(read(csv(table), as_is="a", **roles).groups("a"))) == 6
    model = FairAA(categorical="b", **FAIR)
    S = model.fit(clean, sensitive_features="a").transform(table)
    with pytest.warns(DataWarning, match="counted .*'SINGLE', 'Single.' as 'Single'"):
        assert_allclose(model.fit_transform(table, sensitive_features="a"), S, atol=1e-9)


def test_ids_are_never_merged(read):
    assert read("id,a\nab,1\nAB,5\nAb.,2\n").column("id") == ["ab", "AB", "Ab."]


@pytest.mark.parametrize("shares", [(0.25, 0.5, 0.25), (0.97, 0.03, 0)])
def test_genotypes_as_letters_are_not_merged(base, rng, read, shares):
    table = base.assign(gene=rng.choice(["AA", "Aa", "aa"], N, p=shares))
    with pytest.raises(InputError, match=r"`as_is=\['gene'\]`"):
        read(csv(table), categorical="gene")
    kept = read(csv(table), categorical="gene", as_is="gene")
    assert kept.features[2:] == [f"gene={label}" for label in sorted(set(table.gene))]


def test_a_new_genotype_is_not_taken_for_a_known_one(base, rng):
    model = AA(categorical="gene", **QUICK).fit(base.assign(gene=rng.choice(["AA", "BB"], N)))
    with pytest.raises(InputError, match="'Aa', a category"):
        model.transform(base.assign(gene="Aa"))


@pytest.fixture
def texts(rng):
    days = pd.to_datetime("2024-01-01") + pd.to_timedelta(rng.integers(0, 5, N), "D")
    columns = {"job": rng.choice(["cook", "pilot"], N), "name": [f"p {n}" for n in range(N)]}
    return pd.DataFrame(columns | {"day": days, "town": rng.choice(["Rome", "Oslo"], N)})


def test_text_is_left_out_unless_it_is_asked_for_or_all_there_is(base, texts, read):
    table, labels = base.join(texts), ["job=cook", "job=pilot", "town=Oslo", "town=Rome"]
    for frame, options, features in [
        (table, {}, ["height", "pay"]),
        (table, {"categorical": "auto"}, ["height", "pay", *labels]),
        (texts.assign(n=range(N)), {}, labels),
    ]:
        assert read(csv(frame), **options).features == features
        with pytest.warns(DataWarning, match="Left out .*'name', 'day'.*: text"):
            model = AA(**options, **QUICK).fit(frame)
        assert model.archetype_maps_.feature.values.tolist() == features


def test_codes_of_a_categorical_type_are_no_amounts(base, rng):
    table = base.assign(region=pd.Categorical(rng.choice([1, 2, 10], N)))
    with pytest.warns(DataWarning, match="Left out 'region'"):
        assert AA(**QUICK).fit(table).n_features_in_ == 2


def test_a_nan_with_its_sign_set_is_no_category(base, rng, read, tmp_path):
    table = base.assign(kind=with_every(rng.choice([1.0, 2.0], N), 9, -np.nan))
    pq.write_table(pa.table({x: table[x].to_numpy() for x in table}), tmp_path / "t.parquet")
    for given in (tmp_path / "t.parquet", table.to_csv(index=False, na_rep="-nan")):
        result = read(given, categorical="kind")
        assert result.features[2:] == ["kind=1", "kind=2"]
        assert result.summary.missing == {"kind": table.kind.isna().sum()}


SCALE = ["Disagree", "Neutral", "Agree"]


def test_answers_on_a_scale_are_numbers_in_their_order(rng, command):
    ranks = pd.DataFrame(rng.integers(1, 4, (N, 3)), columns=["Q1", "Q2", "Q3"]).mask(
        np.eye(N, 3) > 0
    )
    sex = rng.choice(["f", "m"], N)
    words = ranks.map(lambda rank: SCALE[int(rank) - 1], na_action="ignore").assign(Q4=sex)
    words.loc[5] = words.loc[5].str.upper().where(words.columns != "Q4", words.loc[5])
    expected = FairAA(**FAIR).fit(ranks, sensitive_features=sex)
    words.to_csv("survey.csv", index=False)
    command(
        f"fit survey.csv --ordinal 'Q*={','.join(SCALE)}' --sensitive Q4 --equalize means {FIT}"
    )
    from_frame = FairAA(ordinal={"Q1:Q3": SCALE}, **FAIR).fit(words, sensitive_features="Q4")
    for model in (load("result.zarr"), from_frame):
        assert_allclose(model.archetypes_, expected.archetypes_, atol=1e-9)
        assert_allclose(model.transform(words), expected.coefficients_, atol=1e-9)


def test_a_scale_may_have_numbers_among_its_words(read):
    orders = {"kids": ("0", "1", "2+"), "floor": ("10", "5", "1")}
    assert read("kids,floor\n0,1.0\n2+,10\n1,5\n", ordinal=orders).rows == [[1, 3], [3, 1], [2, 2]]


def test_patterns_and_ranges_name_columns(read):
    text = "Q1,Q2_a,Q2_b,Q10,x[0],a:b,z*\n1,2,3,4,5,6,7\n9,9,9,8,8,8,8\n"
    for options, features in [
        ({"columns": "q2_*"}, ["Q2_a", "Q2_b"]),
        ({"columns": ("x[?]", "Q1:Q10"), "exclude": "*_b"}, ["x[0]", "Q1", "Q2_a", "Q10"]),
        ({"columns": ("a:b", "z*")}, ["a:b", "z*"]),
        ({"columns": "Q*", "id": "Q1", "sensitive": "Q10"}, ["Q2_a", "Q2_b"]),
        ({"exclude": "Q2_b:z*", "categorical": "Q2*"}, ["Q1", "Q2_a=2", "Q2_a=9"]),
    ]:
        result = read(text, **options)
        assert result.features == features
        assert read(text, encoder=result.summary.encoder, **options).rows == result.rows
    assert read(text, na="Q2*=9").summary.missing == {"Q2_a": 1, "Q2_b": 1}
    with pytest.raises(InputError, match=r"no column 'R\*'"):
        read(text, columns="R*")


def test_log_takes_a_pattern(base):
    by_name = AA(log="pay", **QUICK).fit(base)
    assert_array_equal(AA(log="p*", **QUICK).fit(base).archetypes_, by_name.archetypes_)


@pytest.mark.parametrize("size", [1, 1e9])
def test_a_column_that_varies_only_by_rounding_is_constant(rng, size):
    X = (rng.dirichlet([0.3] * 3, N) @ rng.normal(size=(3, 5))).astype(np.float32)
    total = rng.choice(np.float32([size, np.nextafter(np.float32(size), 0)]), N)
    expected = AA(standardize=True, **QUICK).fit(X).explained_variance_ratio_
    frame = pd.DataFrame(X, columns=list("abcde")).assign(total=total)
    for given in (frame.to_numpy(), frame, *[frame.astype({"a": float})] * (size == 1)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)
            found = AA(standardize=True, **QUICK).fit(given).explained_variance_ratio_
        assert found == pytest.approx(expected, abs=1e-5)


def test_a_small_spread_in_double_precision_is_not_rounding(base, rng):
    table = base.assign(time=1.7e9 + rng.normal(0, 20, N))
    expected = AA(**QUICK).fit(table - table.mean()).explained_variance_ratio_
    assert AA(**QUICK).fit(table).explained_variance_ratio_ == pytest.approx(expected)


def test_a_survey_weight_is_named_and_a_body_weight_is_not(base, read):
    for name in ("WTINT2YR", "fnlwgt", "sample_weight", "pweight"):
        assert f"`sample_weight={name!r}`" in read(csv(base.rename(columns={"pay": name}))).warnings
    for name in ("BMXWT", "weight", "Weightlbs", "wt", "birth_weight"):
        assert not read(csv(base.rename(columns={"pay": name}))).warnings


def test_no_message_quotes_an_address(base, read):
    address, words = "jo@example.org", ["lo", "hi"] * (N // 2)
    rare = base.assign(a=[address, *words[1:]])
    model = FairAA(**FAIR).fit(base, sensitive_features=words)
    for refused in (
        lambda: read(f"a,b\n1,2\n3,4\n5,{address}\n"),
        lambda: read(csv(rare), ordinal={"a": ["lo", "hi"]}),
        lambda: model.transform(base, sensitive_features=rare.a.to_numpy()),
        lambda: model.transform(base.set_index(rare.a), sensitive_features=rare.a),
        lambda: FairAA(sensitive_kind="continuous").fit(base, sensitive_features=rare.a),
        lambda: FairAA().fit(base, sensitive_features=[address] * N),
        lambda: plot.series(model, rare.a),
    ):
        with pytest.raises(InputError) as error:
            refused()
        assert "example" not in str(error.value)
    warnings = read(f"a,b\n{address},2\n{address},4\n5,1\n").warnings
    assert "left out as text" in warnings
    assert "example" not in warnings


def test_rare_values_among_zeros_are_not_a_few_codes(rng, read):
    gain = np.zeros(6_000, int)
    gain[rng.choice(len(gain), 31, replace=False)] = 9 * np.arange(1, 32)
    gain[:2000:11] = 9
    table = pd.DataFrame({"gain": gain, "region": rng.choice([10, 20, 30], len(gain))})
    [note] = read(csv(table)).summary.notes
    assert "whole numbers occur in 'region'. " in note


def test_one_row_or_none_is_told_from_a_table(base):
    model = AA(**QUICK).fit(base)
    for row in (base.iloc[0], base.iloc[0].to_dict()):
        with pytest.raises(InputError, match=r"For one row, pass pandas.DataFrame\(\[X\]\)"):
            AA().fit(row)
        assert_allclose(model.transform(row), model.coefficients_[:1])
    with pytest.raises(InputError, match="no rows"):
        model.fit(base[:0])
