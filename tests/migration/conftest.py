from pathlib import Path

import pytest

import most_bridge as mb

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    """Migrates a script of the folder beside this file, once. It runs in the parent of the output folder."""
    done = {}

    def migration(name):
        if name not in done:
            folder = tmp_path_factory.mktemp(name)
            done[name] = mb.migrate(SCRIPTS / f"{name}.R", folder / "out", directory=folder)
        return done[name]

    return migration
