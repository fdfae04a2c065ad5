/// Shuffles acks: each id takes a random one of 1,024 places, and the id that was there is due.
pub struct Held<Id> {
    places: Vec<Option<Id>>,
    random: u32,
}

impl<Id> Default for Held<Id> {
    fn default() -> Self {
        Self {
            places: (0..1024).map(|_| None).collect(),
            random: 0,
        }
    }
}

impl<Id> Held<Id> {
    pub fn swap(&mut self, id: Id) -> Option<Id> {
        self.random = self
            .random
            .wrapping_mul(1_664_525)
            .wrapping_add(1_013_904_223);
        self.places[(self.random >> 22) as usize].replace(id)
    }

    pub fn rest(self) -> impl Iterator<Item = Id> {
        self.places.into_iter().flatten()
    }
}
