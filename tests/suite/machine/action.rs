//! What a step of a random program does.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Spin,
    /// Drops a slot's memory, often with its work pending, and gives it other memory.
    Replace,
    Check,
    Upload,
    NewStream,
    Trim,
    CaptureAndReplay,
    Await,
    Closure,
    Resize,
    Queue,
    /// Allocates a large buffer, uses it on two streams and drops it.
    Temporary,
    /// Uses new memory on the stream that is held up, and drops it.
    Abandon,
}

use Action::*;

/// Actions, and how common each is.
pub type Mix = &'static [(u32, Action)];

pub const EVERYTHING: Mix = &[
    (12, Spin),
    (10, Replace),
    (3, Check),
    (3, Upload),
    (2, NewStream),
    (1, Trim),
    (4, CaptureAndReplay),
    (1, Await),
    (1, Closure),
    (2, Resize),
    (65, Queue),
];

/// It lacks what has to wait for a stream that a closure holds up: a trim, and other closures.
pub const BESIDE_A_HELD_STREAM: Mix = &[
    (4, Spin),
    (10, Replace),
    (6, Check),
    (3, Upload),
    (2, NewStream),
    (4, CaptureAndReplay),
    (2, Resize),
    (40, Queue),
    (20, Temporary),
    (10, Abandon),
];

/// An action, and the seed of its streams, slots and values.
pub type Step = (Action, u32);

pub fn random_step(mix: Mix, random: &mut Rng) -> Step {
    let mut left = random.u32(..mix.iter().map(|(weight, _)| weight).sum::<u32>());
    let is_it =
        |&&(weight, _): &&(u32, Action)| left.checked_sub(weight).map(|rest| left = rest).is_none();
    (mix.iter().find(is_it).expect("a weight").1, random.u32(..))
}
