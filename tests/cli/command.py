"""Calling `al-lightning` in this process, which spares its imports."""

import shlex

from al_lightning.cli import main


def call(line):
    main(shlex.split(line))
