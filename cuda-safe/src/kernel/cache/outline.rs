//! Guesses where a source's kernels are, for the [probes](super::probes). Macros are not expanded
//! and conditions are not evaluated: a wrong guess costs time, and nothing else.

use std::collections::BTreeSet;

use super::tokens::Token::{self, *};

/// No namespace is looked for inside more braces than this.
const DEEPEST: usize = 16;

#[derive(Default)]
pub(super) struct Outline {
    /// The name and the parameter list of each `__global__`.
    pub(super) kernels: BTreeSet<(String, String)>,
    /// The paths of the namespaces that have a `__global__`, or what may be a macro's call.
    pub(super) namespaces: BTreeSet<String>,
    pub(super) has_extern_c: bool,
    /// For each open brace, the namespace that it opens, which is empty for `extern "C"`.
    braces: Vec<Option<String>>,
    parentheses: usize,
    /// The kernel whose parameter list is being read.
    kernel: Option<(String, String)>,
    /// This and the next two tell of the tokens since the last `;`, `{` or `}`.
    last_word: String,
    namespace: Option<String>,
    in_kernel: bool,
}

impl Outline {
    pub(super) fn start_text(&mut self) {
        (self.braces, self.parentheses, self.kernel) = Default::default();
        self.end_declaration();
    }

    pub(super) fn read(&mut self, line: &[Token<'_>]) {
        self.has_extern_c |= line.windows(2).any(|pair| pair == [Word("extern"), Quoted("C")]);
        if line.first() == Some(&Mark('#')) {
            return;
        }
        for token in line {
            if let Some((_, list)) = &mut self.kernel {
                match *token {
                    Mark(')') if self.parentheses == 1 => self.kernels.extend(self.kernel.take()),
                    // It is no part of the type, and only a kernel's own list may have it.
                    Word("__grid_constant__") => {}
                    Word(text) | Literal(text) => list.extend([text, " "]),
                    Mark(mark) => list.push(mark),
                    Quoted(_) | Angled(_) => {}
                }
            }
            match *token {
                Mark('(') => {
                    if self.parentheses == 0 {
                        self.note_declaration();
                    }
                    self.parentheses += 1;
                }
                Mark(')') => self.parentheses = self.parentheses.saturating_sub(1),
                _ if self.parentheses > 0 => {}
                Mark('{') => {
                    self.braces.push(self.namespace.take());
                    self.end_declaration();
                }
                Mark('}') => {
                    self.braces.pop();
                    self.end_declaration();
                }
                Mark(';') => self.end_declaration(),
                Word("__global__") => self.in_kernel = true,
                Word("namespace") | Quoted("C") => self.namespace = Some(String::new()),
                Word(word) => {
                    word.clone_into(&mut self.last_word);
                    self.namespace.iter_mut().for_each(|path| path.extend(["::", word]));
                }
                _ => self.last_word.clear(),
            }
        }
    }

    /// At a `(`, which may follow a kernel's name or a macro's.
    fn note_declaration(&mut self) {
        self.namespace = None;
        let name = std::mem::take(&mut self.last_word);
        let may_be_macro = !name.contains(|letter: char| letter.is_lowercase());
        if name.is_empty() || name.starts_with("__") || self.braces.len() > DEEPEST {
            return;
        }
        let path = self.braces.iter().map(Option::as_deref).collect::<Option<String>>();
        let Some(path) = path.filter(|_| self.in_kernel || may_be_macro) else { return };
        self.namespaces.extend(path.strip_prefix("::").map(String::from));
        self.kernel = self.in_kernel.then_some((name, String::new()));
    }

    fn end_declaration(&mut self) {
        (self.last_word, self.namespace, self.in_kernel) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::super::tokens;
    use super::*;

    #[test]
    fn kernels_are_found_with_their_namespaces() {
        let text = "namespace helpers { __device__ int f(int x) { return G(x); } }\n\
            extern \"C\" __global__ void __launch_bounds__(128)\nfirst(int (*f)(int)) { g(1); }\n\
            namespace a::b { extern \"C\" { __global__ void second(); } namespace c { MAKE(x) } }\n\
            template __global__ void sum<long>(long *);";
        let mut outline = Outline::default();
        tokens::lines(text, |line| outline.read(line)).unwrap();
        let kernels = outline.kernels.iter().map(|(name, list)| format!("{name}({list})"));
        assert_eq!(Vec::from_iter(kernels), ["first(int (*f )(int ))", "second()"]);
        assert_eq!(Vec::from_iter(outline.namespaces), ["a::b", "a::b::c"]);
    }
}
