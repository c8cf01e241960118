//! Guesses where a source's kernels are, for the [probes](super::probes). Few macros are expanded
//! and conditions are not evaluated: a wrong guess costs time, and nothing else.

use std::collections::BTreeSet;

use super::makers::Makers;
use super::tokens::Token::{self, *};

/// No namespace is looked for inside more braces than this.
const DEEPEST: usize = 16;

#[derive(Default)]
pub(super) struct Outline {
    /// The name and the parameter list of each `__global__`.
    pub(super) kernels: BTreeSet<(String, String)>,
    /// The paths of the namespaces that have a `__global__`, or what may be a macro's call.
    pub(super) namespaces: BTreeSet<String>,
    has_extern_c: bool,
    makers: Makers,
    /// For each open brace, the namespace that it opens, which is empty for `extern "C"`.
    braces: Vec<Option<String>>,
    parentheses: usize,
    /// The kernel or the macro whose list is being read. A line ends at each comma between its items.
    open: Option<(String, String)>,
    /// This and the next two tell of the tokens since the last `;`, `{` or `}`.
    last_word: String,
    namespace: Option<String>,
    in_kernel: bool,
}

impl Outline {
    /// The names that may be `extern "C"` kernels.
    pub(super) fn guesses(&self) -> BTreeSet<String> {
        let all = self.kernels.iter().map(|(name, _)| name.clone()).chain(self.makers.kernels());
        all.filter(|_| self.has_extern_c).collect()
    }

    pub(super) fn start_text(&mut self) {
        (self.braces, self.parentheses, self.open) = Default::default();
        self.end_declaration();
    }

    pub(super) fn read(&mut self, line: &[Token<'_>]) {
        self.has_extern_c |= line.windows(2).any(|pair| pair == [Word("extern"), Quoted("C")]);
        if line.first() == Some(&Mark('#')) {
            return self.makers.read_directive(line);
        }
        for token in line {
            if let Some((_, list)) = &mut self.open {
                match *token {
                    Mark(')') if self.parentheses == 1 => self.close_list(),
                    Mark(',') if self.parentheses == 1 => list.push_str(",\n"),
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
        self.open = Some((name, String::new()));
    }

    fn close_list(&mut self) {
        let Some((name, list)) = self.open.take() else { return };
        if self.in_kernel {
            self.kernels.insert((name, list));
        } else {
            self.makers.calls.push((name, list.split(",\n").map(|a| a.trim().into()).collect()));
        }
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

    #[test]
    fn the_kernels_that_macros_make_are_guessed() {
        let text = "OP(float, f(a, b), add) OP(int, 0, 1 + 1)\n\
            #define OP(T, F, NAME) extern \"C\" __global__ void __launch_bounds__(1) NAME(T x) {} \\\n\
            __global__ void NAME##_##T##4(T x) {}";
        let mut outline = Outline::default();
        tokens::lines(text, |line| outline.read(line)).unwrap();
        assert_eq!(Vec::from_iter(outline.guesses()), ["add", "add_float4"]);
    }
}
