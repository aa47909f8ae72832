"""Seeded random tests, through Hornbeam's public interface. See "Testing" in docs/architecture.md."""
