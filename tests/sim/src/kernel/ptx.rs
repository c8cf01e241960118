//! Reads the declarations of a PTX module. Of an instruction, only the name is checked.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::tokens::{Rejection, Tokens, integer};
use crate::device::{MAX_THREADS, SHARED, SM};
use crate::status::UNSUPPORTED_PTX_VERSION;

type Scan<T = ()> = Result<T, Rejection>;

const INSTRUCTIONS: &str = "\
    abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev \
    brkpt brx call clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div \
    dp2a dp4a elect ex2 exit fence fma fns getctarank griddepcontrol isspacep istypep ld ldmatrix \
    ldu lg2 lop3 mad mad24 madc mapa match max mbarrier membar min mma mov movmatrix mul mul24 \
    multimem nanosleep neg not or pmevent popc prefetch prefetchu prmt rcp red redux rem ret rsqrt \
    sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stackrestore stacksave stmatrix \
    sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4 trap txq vabsdiff \
    vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote \
    vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma xor";

#[derive(Clone, Default)]
pub struct Ptx {
    pub target: u32,
    pub entries: Vec<Entry>,
    pub variables: Vec<Variable>,
    pub constant_bytes: usize,
    /// The length of each shared variable that is declared outside the functions.
    shared: BTreeMap<String, usize>,
}

#[derive(Clone)]
pub struct Entry {
    pub name: Arc<str>,
    /// Where each lies in the packed arguments.
    pub parameters: Vec<Range<usize>>,
    pub max_threads: u32,
    pub required_block: Option<[u32; 3]>,
    pub shared_bytes: usize,
}

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub len: usize,
    pub initial: Vec<u8>,
    pub(super) alignment: usize,
}

/// The newest PTX version that a driver takes.
fn newest(driver: i32) -> (u32, u32) {
    let (major, minor) = (driver as u32 / 1000, driver as u32 % 1000 / 10);
    (major.saturating_sub(4), minor - u32::from(major == 12 && minor >= 6))
}

pub fn scan(text: &[u8], driver: i32) -> Scan<Ptx> {
    let tokens = &mut Tokens::new(text)?;
    let mut ptx = Ptx { target: header(tokens, driver)?, ..Ptx::default() };
    let mut external = false;
    while tokens.peek().is_some() {
        let token = tokens.take()?;
        match token {
            ".visible" | ".weak" | ".common" | ".extern" | ";" => {}
            ".address_size" | ".pragma" => _ = tokens.take()?,
            ".entry" => ptx.entries.push(entry(tokens, &ptx)?),
            ".func" | ".alias" => {
                while !matches!(tokens.peek(), Some("{" | ";")) {
                    tokens.take()?;
                }
                if tokens.eat("{") {
                    body(tokens, &ptx)?;
                }
            }
            ".section" => while tokens.take()? != "}" {},
            ".shared" => ptx.shared.extend(variables(tokens)?.into_iter().map(|v| (v.name, v.len))),
            ".global" | ".const" => {
                for variable in variables(tokens)?.into_iter().filter(|v| !external && v.len > 0) {
                    ptx.constant_bytes += if token == ".const" { variable.len } else { 0 };
                    ptx.variables.push(variable);
                }
            }
            _ => return Err(tokens.syntax_error()),
        }
        external = token == ".extern";
    }
    Ok(ptx)
}

/// Checks `.version`, and returns the number of the `.target`.
fn header(tokens: &mut Tokens, driver: i32) -> Scan<u32> {
    if !tokens.eat(".version") {
        return Err(tokens.reject("Missing .version directive at start of file"));
    }
    let text = tokens.take()?;
    let version = text.split_once('.').and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
    let (major, minor) = newest(driver);
    if version.ok_or_else(|| tokens.syntax_error())? > (major, minor) {
        let problem = format!("Unsupported .version {text}; current version is '{major}.{minor}'");
        let mut rejection = tokens.reject(problem);
        rejection.status = UNSUPPORTED_PTX_VERSION;
        return Err(rejection);
    }
    tokens.expect(".target")?;
    let name = tokens.take()?;
    let target = name.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok();
    let target = target.filter(|&target| target <= SM);
    while tokens.eat(",") {
        tokens.take()?;
    }
    target.ok_or_else(|| tokens.reject(format!("Unsupported .target '{name}' for 'sm_{SM}'")))
}

/// The size of an element and its alignment, from the directives before a name.
fn element(tokens: &mut Tokens) -> Scan<(usize, usize)> {
    let (mut size, mut lanes, mut alignment) = (None, 1, None);
    while tokens.peek().is_some_and(|token| token.starts_with('.')) {
        for directive in tokens.take()?.split('.') {
            match directive {
                // After the type it is the alignment of what a pointer points to.
                "align" if size.is_some() => _ = tokens.take()?,
                "align" => alignment = Some(tokens.number::<u16>()?.max(1).into()),
                "attribute" => while tokens.take()? != ")" {},
                "v2" => lanes = 2,
                "v4" => lanes = 4,
                "f16x2" | "bf16x2" => size = Some(4),
                _ => {
                    let bits = directive.trim_start_matches(['b', 'u', 's', 'f']).parse::<u8>();
                    size = size.or(bits.ok().map(|bits| usize::from(bits / 8)));
                }
            }
        }
    }
    let size = size.filter(|&size| size > 0).ok_or_else(|| tokens.syntax_error())? * lanes;
    Ok((size, alignment.unwrap_or(size)))
}

/// A name, with its dimensions and its initialiser.
fn variable(tokens: &mut Tokens, (size, alignment): (usize, usize)) -> Scan<Variable> {
    let (name, mut len, mut initial) = (tokens.take()?.to_string(), size, Vec::new());
    while tokens.eat("[") {
        let count = if tokens.peek() == Some("]") { 0 } else { tokens.number()? };
        let within = len.checked_mul(count).filter(|&len| len as u64 <= 1 << 40);
        len = within.ok_or_else(|| tokens.syntax_error())?;
        tokens.expect("]")?;
    }
    if tokens.eat("=") {
        let mut depth = 0;
        while depth > 0 || !matches!(tokens.peek(), Some("," | ";")) {
            let negative = tokens.eat("-");
            match tokens.take()? {
                "{" => depth += 1,
                "}" => depth -= 1,
                "," => {}
                token => {
                    let bytes = u128::from(constant(tokens, token, negative, size)?).to_le_bytes();
                    initial.extend(bytes.iter().take(size));
                }
            }
        }
    }
    Ok(Variable { name, len: len.max(initial.len()), initial, alignment })
}

/// The bits of one value of an initialiser. An address is left as zero.
fn constant(tokens: &mut Tokens, token: &str, negative: bool, size: usize) -> Scan<u64> {
    let sign = if negative { -1.0 } else { 1.0 };
    let bits = match (integer(token), token.parse::<f64>()) {
        (Some(bits), _) if negative => bits.wrapping_neg(),
        (Some(bits), _) => bits,
        (None, Ok(float)) if size == 4 => ((sign * float) as f32).to_bits().into(),
        (None, Ok(float)) => (sign * float).to_bits(),
        (None, Err(_)) => 0,
    };
    let mut plain = true;
    while !matches!(tokens.peek(), Some("," | ";" | "}")) {
        tokens.take()?;
        plain = false;
    }
    Ok(if plain { bits } else { 0 })
}

fn variables(tokens: &mut Tokens) -> Scan<Vec<Variable>> {
    let element = element(tokens)?;
    let mut all = vec![variable(tokens, element)?];
    while tokens.eat(",") {
        all.push(variable(tokens, element)?);
    }
    tokens.expect(";").map(|()| all)
}

fn entry(tokens: &mut Tokens, ptx: &Ptx) -> Scan<Entry> {
    let name: Arc<str> = tokens.take()?.into();
    let mut parameters: Vec<Range<usize>> = Vec::new();
    if tokens.eat("(") {
        while !tokens.eat(")") {
            if !parameters.is_empty() {
                tokens.expect(",")?;
            }
            let element = element(tokens)?;
            let Variable { len, alignment, .. } = variable(tokens, element)?;
            let start = parameters.last().map_or(0, |last| last.end).next_multiple_of(alignment);
            parameters.push(start..start + len);
        }
    }
    let (mut max_threads, mut required_block) = (MAX_THREADS, None);
    while !tokens.eat("{") {
        if let directive @ (".maxntid" | ".reqntid") = tokens.take()? {
            let mut block = [tokens.number()?, 1, 1];
            for dim in &mut block[1..] {
                *dim = if tokens.eat(",") { tokens.number()? } else { 1 };
            }
            max_threads = block.into_iter().fold(1, u32::saturating_mul).min(max_threads);
            required_block = required_block.or((directive == ".reqntid").then_some(block));
        }
    }
    let shared_bytes = body(tokens, ptx)?;
    if shared_bytes > SHARED {
        return Err(tokens.reject(format!("Entry function '{name}' uses too much shared data")));
    }
    Ok(Entry { name, parameters, max_threads, required_block, shared_bytes })
}

/// Reads up to a function's closing brace, and returns the static shared memory that it uses.
fn body(tokens: &mut Tokens, ptx: &Ptx) -> Scan<usize> {
    let (mut depth, mut own, mut named) = (1, 0, BTreeMap::new());
    while depth > 0 {
        match tokens.take()? {
            "{" => depth += 1,
            "}" => depth -= 1,
            ";" => {}
            "@" => {
                tokens.eat("!");
                tokens.take()?;
            }
            ".shared" => own += variables(tokens)?.iter().map(|v| v.len).sum::<usize>(),
            _label if tokens.eat(":") && !tokens.eat(":") => {}
            word => {
                let name = word.split('.').next().unwrap_or_default();
                if !name.is_empty() && !INSTRUCTIONS.split(' ').any(|known| known == name) {
                    let problem = format!("Not a name of any known instruction: '{name}'");
                    return Err(tokens.reject(problem));
                }
                while !tokens.eat(";") {
                    named.extend(ptx.shared.get_key_value(tokens.take()?));
                }
            }
        }
    }
    Ok(own + named.into_values().sum::<usize>())
}
