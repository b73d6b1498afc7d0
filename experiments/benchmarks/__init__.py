"""Time and memory benchmarks against peer libraries."""
