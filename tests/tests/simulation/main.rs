//! The history checker's own tests, and the simulation that it judges.

mod checker;
mod found;
mod seeds;
