import pytest

from support import ROOT, shop_config
from yeanay import YeanayError, load_config
from yeanay.common.redaction import redact

MINIMAL = "input: {path: logs, columns: {user: u, item: i, event: e}}\nlabels: [{event: yes, label: positive}]\n"


@pytest.mark.parametrize("name", ["movielens", "retail", "video"])
def test_shipped_configs_load_and_survive_a_round_trip(name):
    config = load_config(ROOT / "conf" / f"{name}.yaml")
    assert next(iter(config.models)) == "popularity"
    assert load_config(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("modles={}", "unknown key 'modles'; did you mean 'models'?"),
        ("models.bpr.rnk=3", "models.bpr: unknown key 'rnk'; did you mean 'rank'?"),
        ("models.bprr={}", "'bprr' is not a model type; did you mean 'bpr'?"),
        ("models.bpr.rank=5000", "models.bpr.rank: should be less than or equal to 1024, not 5000."),
        ("recommend.k=0", "recommend.k: should be greater than or equal to 1, not 0."),
        ("recommend.caution=-1", "recommend.caution: should be greater than or equal to 0, not -1."),
        ("recommend.model=als", "recommend.model 'als' is not in models"),
        ("split.validation=0", "name a recommend.model"),
        ("split.test=7 days", "'7 days' is not a duration"),
        ("split={by: random, test: 7d}", "durations need 'by: time'"),
        ("split={validation: 0.5, test: 0.5}", "leave nothing to train on"),
        ("labels.0.label=liked", "labels.0.label: should be 'positive', 'negative' or 'unknown', not 'liked'."),
        ("labels.0.confidence=-2", "the label carries the sign"),
        ("labels.0.confidence=.nan", "a confidence is finite"),
        ("labels.7.label=positive", "--set labels.7.label: the config has no such section or list entry"),
        ("input.columns={user: u}", "input.columns.item is required."),
        ("input.table=raw", "input: needs either 'path' or 'table'."),
        ("input.timezone=Mars", "'Mars' is not a time zone"),
        ("seed", "--set takes dotted.key=value"),
    ],
)
def test_a_mistake_is_one_sentence(override, message):
    with pytest.raises(YeanayError) as error:
        shop_config(override)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_paths_start_at_the_file_and_overrides_at_the_caller(tmp_path, monkeypatch):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/shop.yaml").write_text("\ufeff" + MINIMAL.replace("\n", "\r\n"))
    monkeypatch.chdir(tmp_path)
    config = load_config(
        "conf/shop.yaml", ["warehouse=out", "spark.spark.sql.shuffle.partitions=3", "input.options.sep=::"]
    )
    assert (config.input.path, config.warehouse) == (f"{tmp_path}/conf/logs", f"{tmp_path}/out")
    assert (config.spark, config.input.options) == ({"spark.sql.shuffle.partitions": 3}, {"sep": "::"})
    assert (config.name, config.split.by, config.labels[0].event) == ("shop", "random", ["yes"])


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "shop.yaml").write_text(MINIMAL + "seed: 1\nseed: 2\n")
    with pytest.raises(YeanayError, match="line 4: 'seed' is set twice"):
        load_config(tmp_path / "shop.yaml")


def test_recency_follows_the_split_unless_it_is_set():
    assert shop_config().models["bpr"].recency
    assert not shop_config("split.by=random").models["bpr"].recency
    assert not shop_config("models.bpr.recency=false").models["bpr"].recency


def test_credentials_are_starred_out():
    config = shop_config(
        "tracking.uri=postgresql://reader:hunter2@db/mlflow?password=hunter2",
        "spark.spark.hadoop.fs.s3a.secret.key=hunter2",
        "spark.spark.remote=sc://server/;token=hunter2",
        "input.path=s3a://AKIA:hunter2/x@bucket/logs",
    )
    shown = str(redact(config.model_dump(mode="json")))
    assert "hunter2" not in shown
    assert "@bucket/logs" in shown
