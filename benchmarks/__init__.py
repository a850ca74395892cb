"""The benchmarks. Without this file, the package of this name that Opacus installs would win."""
