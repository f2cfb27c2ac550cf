"""Other tools' files: a project's dependency lists, and locks."""
