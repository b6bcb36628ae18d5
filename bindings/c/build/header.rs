//! C declarations from Rust ones.
//!
//! cbindgen can't mark a parameter's ownership. Here it follows from the parameter's type in
//! `src/pointer.rs`, so the header can't say one thing while the code does another.

use syn::{Attribute, Expr, ExprLit, FnArg, GenericArgument, Item, Lit, Meta, Pat, PathArguments, ReturnType, Type};

type Result<T> = std::result::Result<T, String>;

const WIDTH: usize = 120;

/// What comes before a name in C. `T` is the Rust type's argument.
const SPELLINGS: [(&str, &str); 20] = [
    ("Keep", "ABREAST_KEEP const T *"),
    ("Array", "ABREAST_KEEP const T *"),
    ("Change", "ABREAST_KEEP T *"),
    ("Out", "ABREAST_KEEP T *"),
    ("Text", "ABREAST_KEEP const char *"),
    ("Hold", "ABREAST_HOLD const void *"),
    ("Take", "ABREAST_TAKE T *"),
    ("Give", "ABREAST_GIVE T **"),
    ("Outcome", "ABREAST_CHECK ABREAST_GIVE AbreastError *"),
    ("Lend", "ABREAST_LEND const T **"),
    ("Lent", "ABREAST_LEND const T *"),
    ("Option", "T "),
    ("c_char", "char "),
    ("c_void", "void "),
    ("bool", "bool "),
    ("usize", "size_t "),
    ("u32", "uint32_t "),
    ("u64", "uint64_t "),
    ("i32", "int32_t "),
    ("i64", "int64_t "),
];

#[derive(Default)]
pub struct Header {
    struct_names: String,
    sections: String,
}

impl Header {
    pub fn text(&self) -> String {
        format!("{}{}", self.struct_names, self.sections)
    }

    /// Adds a module's public items, under the first line of its docs.
    pub fn add(&mut self, module: &syn::File) -> Result<()> {
        let title = docs(&module.attrs).first().cloned().unwrap_or_default();
        self.sections += &format!("\n/* ---- {} ---- */\n", title.trim().trim_end_matches('.'));
        let is_constant = |item: &Item| matches!(item, Item::Const(_));
        for group in module.items.chunk_by(|left, right| is_constant(left) && is_constant(right)) {
            let text = if is_constant(&group[0]) { enumeration(group)? } else { self.item(&group[0])? };
            if !text.is_empty() {
                self.sections += &format!("\n{text}\n");
            }
        }
        Ok(())
    }

    fn item(&mut self, item: &Item) -> Result<String> {
        match item {
            Item::Fn(function) if function.sig.abi.is_some() => {
                let parameter = |input: &FnArg| match input {
                    FnArg::Typed(typed) if let Pat::Ident(name) = &*typed.pat => declare(&typed.ty, &name.ident),
                    _ => Err(format!("a parameter of {} has no name", function.sig.ident)),
                };
                let parameters = function.sig.inputs.iter().map(parameter).collect::<Result<_>>()?;
                let signature = signature(&function.sig.output, &function.sig.ident.to_string(), parameters)?;
                Ok(format!("{}{signature};", comment(&function.attrs, "")))
            }
            Item::Type(alias) if is_public(&alias.vis) => {
                Ok(format!("{}typedef {};", comment(&alias.attrs, ""), declare(&alias.ty, &alias.ident)?))
            }
            Item::Struct(record) if is_public(&record.vis) && record.ident != "Outcome" => {
                let (name, about) = (&record.ident, comment(&record.attrs, ""));
                if !record.attrs.iter().any(|attribute| attribute.path().is_ident("repr")) {
                    self.struct_names += &format!("{about}typedef struct {name} {name};\n");
                    return Ok(String::new());
                }
                let mut fields = String::new();
                for (field, name) in record.fields.iter().filter_map(|field| Some((field, field.ident.as_ref()?))) {
                    fields += &format!("{}    {};\n", comment(&field.attrs, "    "), declare(&field.ty, name)?);
                }
                Ok(format!("{about}typedef struct {name} {{\n{fields}}} {name};"))
            }
            _ => Ok(String::new()),
        }
    }
}

fn is_public(visibility: &syn::Visibility) -> bool {
    matches!(visibility, syn::Visibility::Public(_))
}

fn enumeration(constants: &[Item]) -> Result<String> {
    let mut lines = String::new();
    for item in constants {
        let Item::Const(constant) = item else { continue };
        match &*constant.expr {
            _ if !is_public(&constant.vis) => {}
            Expr::Lit(ExprLit { lit: Lit::Int(value), .. }) => {
                lines += &format!("{}    {} = {value},\n", comment(&constant.attrs, "    "), constant.ident);
            }
            _ => return Err(format!("{} is not a plain integer", constant.ident)),
        }
    }
    Ok(if lines.is_empty() { lines } else { format!("enum {{\n{lines}}};") })
}

fn signature(result: &ReturnType, name: &str, parameters: Vec<String>) -> Result<String> {
    let start = match result {
        ReturnType::Default => format!("void {name}"),
        ReturnType::Type(_, ty) => format!("{}{name}", spelling(ty)?),
    };
    let listed = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
    let fits = start.len() + listed.len() + "();".len() <= WIDTH;
    Ok(if fits { format!("{start}({listed})") } else { format!("{start}(\n    {})", parameters.join(",\n    ")) })
}

fn declare(ty: &Type, name: &syn::Ident) -> Result<String> {
    let Type::FnPtr(function) = ty else { return Ok(format!("{}{name}", spelling(ty)?)) };
    let parameter = |input: &syn::NamedArg| match &input.name {
        Some((name, _)) => declare(&input.ty, name),
        None => Err(format!("a parameter of {name} has no name")),
    };
    signature(&function.output, &format!("(*{name})"), function.inputs.iter().map(parameter).collect::<Result<_>>()?)
}

fn spelling(ty: &Type) -> Result<String> {
    let Some(last) = (if let Type::Path(ty) = ty { ty.path.segments.last() } else { None }) else {
        return Err("a pointer must be one of the types of src/pointer.rs, which say who owns it".into());
    };
    let name = last.ident.to_string();
    if name.starts_with("Abreast") {
        return Ok(format!("{name} "));
    }
    let (_, pattern) = SPELLINGS.iter().find(|(known, _)| *known == name).ok_or(format!("C has no {name}"))?;
    if let PathArguments::AngleBracketed(arguments) = &last.arguments
        && let Some(GenericArgument::Type(argument)) = arguments.args.last()
        && let Some((before, after)) = pattern.rsplit_once("T ")
    {
        return Ok(format!("{before}{}{after}", spelling(argument)?));
    }
    Ok((*pattern).into())
}

fn docs(attributes: &[Attribute]) -> Vec<String> {
    let line = |attribute: &Attribute| match &attribute.meta {
        Meta::NameValue(pair) if let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = &pair.value => Some(text.value()),
        _ => None,
    };
    attributes.iter().filter(|attribute| attribute.path().is_ident("doc")).filter_map(line).collect()
}

fn comment(attributes: &[Attribute], indent: &str) -> String {
    match &docs(attributes)[..] {
        [] => String::new(),
        [line] => format!("{indent}/**{line} */\n"),
        lines => {
            let body: String = lines.iter().map(|line| format!("{indent} *{line}\n")).collect();
            format!("{indent}/**\n{body}{indent} */\n")
        }
    }
}
