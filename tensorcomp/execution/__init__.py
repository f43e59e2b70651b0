"""Running a schedule: step by step on any arrays, or as a tape that one compiled call replays."""
