import pytest
from sqlalchemy import NullPool, create_engine, text

from tests.archive.flows import ALL, MENDED


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture(scope="session")
def shared_database(postgres):
    return postgres.new_database()


@pytest.fixture
def archive(request, tmp_path):
    """The archive's URL: SQLite, unless the test is marked `on_both` or `on_postgres`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return f"sqlite:///{tmp_path}/archive.db"
    return request.getfixturevalue("shared_database")


@pytest.fixture
def archiving(serve, archive):
    """`await archiving(**settings)` gives an engine whose worker archives, and looks for work often."""
    MENDED.clear()

    async def archiving(**settings):
        return await serve(*ALL, worker={"interval": "20ms"}, **{"archive": archive, **settings})

    return archiving


@pytest.fixture
def sql(archive, namespace):
    """`sql(statement)` gives its rows. It may use :namespace."""
    engine = create_engine(archive.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)

    def sql(statement):
        with engine.begin() as connection:
            result = connection.execute(text(statement), {"namespace": namespace})
            return [tuple(row) for row in result] if result.returns_rows else None

    return sql
