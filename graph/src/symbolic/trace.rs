//! Recording terms and guards. Extents are used all through planning, so the trace belongs to the thread.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use super::family::Formulas;
use super::polynomial::Polynomial;
use super::term::{Guard, Operand, Operator, Relation, Term, TermId};

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// Formulas that are being extended, with the tables that keep anything from being recorded twice.
pub(super) struct Trace {
    formulas: Formulas,
    /// The symbols' values in the example.
    symbols: Vec<i64>,
    by_polynomial: HashMap<Polynomial, TermId>,
    results: HashMap<Term, Operand>,
    guards: HashSet<Guard>,
    estimates: HashSet<TermId>,
}

/// Puts the enclosing trace back, even after a panic.
struct Restore(Option<Trace>);

impl Drop for Restore {
    fn drop(&mut self) {
        TRACE.set(self.0.take());
    }
}

/// Does `work` while `formulas` are extended, and gives them back with the example's symbols.
pub(super) fn run<T>(formulas: Formulas, symbols: Vec<i64>, work: impl FnOnce() -> T) -> (T, Formulas, Vec<i64>) {
    let _restore = Restore(TRACE.replace(Some(Trace::new(formulas, symbols))));
    let outcome = work();
    let (formulas, symbols) = TRACE.take().map(|trace| (trace.formulas, trace.symbols)).unwrap_or_default();
    (outcome, formulas, symbols)
}

/// Uses this thread's trace, if it has one.
pub(super) fn with<T>(record: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    TRACE.with_borrow_mut(|trace| trace.as_mut().map(record))
}

impl Trace {
    fn new(mut formulas: Formulas, symbols: Vec<i64>) -> Self {
        // They were for the choices of an earlier step.
        formulas.estimates.clear();
        let is_applied = |(term, _): &(&Term, TermId)| matches!(term, Term::Apply(..));
        let applied = formulas.terms.iter().zip(1..).filter(is_applied);
        Self {
            by_polynomial: formulas.polynomials.iter().cloned().zip(1..).collect(),
            results: applied.map(|(&term, id)| (term, Operand::Term(id))).collect(),
            guards: formulas.guards.iter().copied().collect(),
            estimates: HashSet::new(),
            formulas,
            symbols,
        }
    }

    pub fn symbol(&mut self, value: i64) -> TermId {
        self.symbols.push(value);
        self.push(Term::Symbol(self.symbols.len() - 1), None)
    }

    /// Whether an operand is of this trace. If not, nothing is known of how it varies, so no symbol may.
    pub fn knows(&mut self, operand: Operand) -> bool {
        let is_known = !matches!(operand, Operand::Term(term) if term as usize > self.formulas.terms.len());
        if !is_known {
            self.fix_symbols();
        }
        is_known
    }

    pub fn fix_symbols(&mut self) {
        for position in 0..self.formulas.terms.len() {
            if let Term::Symbol(symbol) = self.formulas.terms[position] {
                let (left, right) = (Operand::Term(position as TermId + 1), Operand::Number(self.symbols[symbol]));
                self.guard(Guard { left, relation: Relation::Equal, right });
            }
        }
    }

    /// The result of an operator, which has one in the example.
    pub fn apply(&mut self, operator: Operator, a: Operand, b: Operand) -> Operand {
        let term = Term::Apply(operator, a, b);
        if let Some(&known) = self.results.get(&term) {
            return known;
        }
        if matches!(operator, Operator::Div | Operator::Rem) {
            // The normal form may leave the division out.
            self.guard(Guard { left: b, relation: Relation::Unequal, right: Operand::Number(0) });
        }
        let result = match self.normal_form(operator, &self.polynomial(a), &self.polynomial(b)) {
            Some(polynomial) => match (polynomial.as_number(), self.by_polynomial.get(&polynomial)) {
                (Some(number), _) => Operand::Number(number),
                (_, Some(&equal)) => Operand::Term(equal),
                (None, None) => Operand::Term(self.push(term, Some(polynomial))),
            },
            None => Operand::Term(self.push(term, None)),
        };
        self.results.insert(term, result);
        result
    }

    /// Whether `divisor` divides `dividend` whatever the symbols are.
    pub fn always_divides(&self, dividend: Operand, divisor: Operand) -> bool {
        self.polynomial(dividend).exact_quotient(&self.polynomial(divisor)).is_some()
    }

    pub fn guard(&mut self, guard: Guard) {
        let is_of_numbers = matches!((guard.left, guard.right), (Operand::Number(_), Operand::Number(_)));
        if !is_of_numbers && guard.left != guard.right && self.guards.insert(guard) {
            self.formulas.guards.push(guard);
        }
    }

    pub fn estimate(&mut self, term: TermId, value: i64) {
        if self.estimates.insert(term) {
            self.formulas.estimates.push((term, value));
        }
    }

    fn normal_form(&self, operator: Operator, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        match operator {
            Operator::Add => a.sum(b),
            Operator::Sub => a.difference(b),
            Operator::Mul => a.product(b),
            Operator::Div => a.exact_quotient(b),
            Operator::Rem => a.exact_quotient(b).map(|_| Polynomial::default()),
            Operator::Min | Operator::Max => {
                let is_less = a.difference(b)?.as_number()? < 0;
                Some(if is_less == (operator == Operator::Min) { a.clone() } else { b.clone() })
            }
            Operator::Call(_) => None,
        }
    }

    fn polynomial(&self, operand: Operand) -> Polynomial {
        match operand {
            Operand::Number(number) => Polynomial::number(number),
            Operand::Term(term) => self.formulas.polynomials[term as usize - 1].clone(),
        }
    }

    fn push(&mut self, term: Term, polynomial: Option<Polynomial>) -> TermId {
        self.formulas.terms.push(term);
        let id = self.formulas.terms.len() as TermId;
        let polynomial = polynomial.unwrap_or_else(|| Polynomial::opaque(id));
        self.by_polynomial.insert(polynomial.clone(), id);
        self.formulas.polynomials.push(polynomial);
        id
    }
}
