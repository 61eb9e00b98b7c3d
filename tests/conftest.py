import itertools

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

_bucket_numbers = itertools.count()


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3_bucket(s3_endpoint, monkeypatch):
    """The URL of an empty bucket on a mock of S3, which child processes reach too."""
    import s3fs

    for name, value in {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    bucket = f"bucket-{next(_bucket_numbers)}"
    s3fs.S3FileSystem().mkdir(bucket)
    yield f"s3://{bucket}"
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def make_log(tmp_path):
    """Makes loggers, by default in `tmp_path / "run"` and without figures, and closes them afterwards."""
    from tb_losscurves import LossLogger

    made = []

    def make(name="run", **options):
        made.append(LossLogger(tmp_path / name, **{"figure_every": 0} | options))
        return made[-1]

    yield make
    for logger in made:
        logger.close()


@pytest.fixture
def log(make_log):
    return make_log()
