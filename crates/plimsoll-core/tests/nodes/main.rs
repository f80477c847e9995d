//! Node scaling, driven through the engine against a model of a cloud and an API server.

mod borrowers;
mod buying;
mod catalogue;
mod choices;
mod cloud;
mod limits;
mod movable;
mod plugins;
mod properties;
mod returning;
mod scaled;
mod surge;
mod templates;
mod together;
mod world;
