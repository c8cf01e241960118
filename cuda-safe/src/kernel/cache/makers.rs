//! Guesses the names of the kernels that macros make, as `#define OP(T) __global__ void op_##T(...)`
//! does. It follows one level of macros, which saves most sources a second parse.

use std::collections::{BTreeMap, BTreeSet};

use super::tokens::Token::{self, *};
use super::tokens::is_in_word;

/// The most kernels that one macro is followed for, and the most parameters that it may have.
const MOST: usize = 64;

#[derive(Default)]
pub(super) struct Makers {
    /// For each macro, the names of its kernels.
    names: BTreeMap<String, Vec<Vec<Piece>>>,
    /// What may be a macro's call: its name and its arguments.
    pub(super) calls: Vec<(String, Vec<String>)>,
}

/// One side of a `##`.
enum Piece {
    Text(String),
    Argument(usize),
}

impl Makers {
    pub(super) fn read_directive(&mut self, line: &[Token<'_>]) {
        let [_, Word("define"), Word(name), Mark('('), rest @ ..] = line else { return };
        let Some(end) = rest.iter().take(2 * MOST).position(|&t| t == Mark(')')) else { return };
        let (parameters, body) = rest.split_at(end);
        let piece = |token: &Token<'_>| match (parameters.iter().position(|p| p == token), token) {
            (Some(at), _) => Some(Piece::Argument(at / 2)),
            (None, Word(text) | Literal(text)) => Some(Piece::Text((*text).into())),
            (None, _) => None,
        };
        let kernels = body.split(|&token| token == Word("__global__")).skip(1).take(MOST);
        let names = kernels.map(|after| name_in(after).step_by(3).filter_map(piece).collect());
        self.names.insert((*name).into(), names.collect());
    }

    pub(super) fn kernels(&self) -> BTreeSet<String> {
        let made = self.calls.iter().flat_map(|(name, arguments)| {
            let text = |piece: &Piece| match piece {
                Piece::Text(text) => Some(text.clone()),
                Piece::Argument(index) => arguments.get(*index).cloned(),
            };
            let names = self.names.get(name).into_iter().flatten();
            names.filter_map(move |pieces| pieces.iter().map(text).collect::<Option<String>>())
        });
        let starts_well = |name: &str| name.starts_with(|first: char| !first.is_ascii_digit());
        made.filter(|name| starts_well(name) && name.chars().all(is_in_word)).collect()
    }
}

/// The tokens of the name in a declaration, `##` included: those before its parameter list.
fn name_in<'a>(declaration: &'a [Token<'a>]) -> impl Iterator<Item = &'a Token<'a>> {
    let is_name =
        |pair: &[_]| matches!(pair, [Word(w) | Literal(w), Mark('(')] if !w.starts_with("__"));
    let end = declaration.windows(2).position(is_name).map_or(0, |at| at + 1);
    let mut start = end.saturating_sub(1);
    while let [.., _, Mark('#'), Mark('#')] = declaration[..start] {
        start -= 3;
    }
    declaration[start..end].iter()
}
