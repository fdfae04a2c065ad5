//! The only source of chance in a run.

use std::time::Duration;

#[derive(Debug)]
pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn seed(&mut self) -> u64 {
        self.0.u64(..)
    }

    /// The draw is 64 bits wide on every platform, so that a seed replays on all of them.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.u64(..bound as u64) as usize
    }

    pub fn between(&mut self, least: usize, most: usize) -> usize {
        least + self.below(most - least + 1)
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        chance > 0 && self.0.u32(..100) < chance
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn millis(&mut self, choices: &[u64]) -> Duration {
        Duration::from_millis(self.pick(choices))
    }

    /// More than zero, and at most `longest` if that is.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.0.u64(1..=(longest.as_micros() as u64).max(1)))
    }

    /// Each of `all` with the given chance. Leaving things out makes runs differ in kind.
    pub fn some_of<T: Copy>(&mut self, all: &[T], chance: u32) -> Vec<T> {
        all.iter()
            .copied()
            .filter(|_| self.percent(chance))
            .collect()
    }

    /// `count` moments in a span, the latest first.
    pub fn moments(&mut self, count: usize, span: Duration) -> Vec<Duration> {
        let mut moments: Vec<_> = (0..count).map(|_| self.up_to(span)).collect();
        moments.sort_unstable_by(|a, b| b.cmp(a));
        moments
    }
}
