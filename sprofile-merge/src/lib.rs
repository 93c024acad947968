//! Combines sprofile logs.
