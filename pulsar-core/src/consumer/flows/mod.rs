//! What a consumer does when something happens, one file for each kind of happening.

mod acking;
mod arriving;
mod attaching;
mod ending;
mod failing;
mod forwarding;
mod granting;
mod handing_out;
mod inspecting;
mod living;
mod migrating;
mod recounting;
mod scouting;
mod seeking;
mod subscribing;
mod taking_over;

pub(super) use acking::Acking;
pub(super) use forwarding::Forwarding;
pub(super) use inspecting::Inspection;
pub(super) use living::Phase;
pub(super) use migrating::Whereabouts;
pub(super) use recounting::Recount;
pub(super) use subscribing::FirstSubscribe;
