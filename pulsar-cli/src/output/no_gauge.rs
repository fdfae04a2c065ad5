//! Systems other than Linux are not asked what has been read of a pipe, so a write counts there.

use std::fs::File;
use std::io;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Gauge {}

impl Gauge {
    pub fn of(_: &File, _: usize) -> Option<Self> {
        None
    }

    pub fn sees_reader(self) -> bool {
        match self {}
    }

    pub fn is_empty_after(self, _: &File, _: Duration) -> io::Result<bool> {
        match self {}
    }

    pub fn check_reader(self, _: &File) -> io::Result<()> {
        match self {}
    }
}
