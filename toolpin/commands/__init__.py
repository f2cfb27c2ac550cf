"""What each command does, step by step. `ensure` and `sync` are the steps that most begin with."""
