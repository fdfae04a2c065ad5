//! Options that take one of a few names.

use std::ffi::OsStr;
use std::marker::PhantomData;

use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};

pub(super) fn fold(text: &str) -> String {
    text.trim().to_lowercase().replace(['-', '_'], "")
}

/// Parses a named choice, ignoring case, `-` and `_`.
#[derive(Clone, Debug)]
pub struct Choice<T> {
    /// Advice for a value that is none of the choices.
    hint: fn(&str) -> Option<String>,
    choices: PhantomData<T>,
}

pub fn choice<T>() -> Choice<T> {
    choice_with(|_| None)
}

pub fn choice_with<T>(hint: fn(&str) -> Option<String>) -> Choice<T> {
    Choice {
        hint,
        choices: PhantomData,
    }
}

impl<T: ValueEnum + Send + Sync + 'static> TypedValueParser for Choice<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        option: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let text = value.to_string_lossy();
        let is_it = |choice: &&T| {
            choice
                .to_possible_value()
                .is_some_and(|it| fold(it.get_name()) == fold(&text))
        };
        match T::value_variants().iter().find(is_it) {
            Some(choice) => Ok(choice.clone()),
            None => EnumValueParser::<T>::new()
                .parse_ref(command, option, value)
                .map_err(|mut error| {
                    if let Some(hint) = (self.hint)(&text) {
                        error.insert(
                            clap::error::ContextKind::Suggested,
                            clap::error::ContextValue::StyledStrs(vec![hint.into()]),
                        );
                    }
                    error
                }),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(
            T::value_variants().iter().filter_map(T::to_possible_value),
        ))
    }
}
