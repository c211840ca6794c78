"""The format that joins the recorder to the analysis. `docs/recordings.md` describes it."""
