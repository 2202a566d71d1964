"""Speed and memory, beside plain code that does the same work. See docs/performance.md."""
