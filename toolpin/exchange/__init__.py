"""Other tools' files: dependency lists, locks, container files, workflows and packs."""
