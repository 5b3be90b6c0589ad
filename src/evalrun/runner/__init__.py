"""The run itself: preparation, the loop, signals and engine recovery."""
