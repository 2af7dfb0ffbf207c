"""Learning curves and the HTML report, from a label store or the files that a run leaves."""
