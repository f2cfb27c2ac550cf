"""Reading `pixi.lock`, checking it against the rules, and comparing two of them."""
