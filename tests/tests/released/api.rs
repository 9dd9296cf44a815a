//! Lists the public API, a line for each item, and compares it with `api.txt`.
//!
//! The listing is a record, so that the API changes only on purpose and a review shows how.
//!
//! It reads the source, so it needs no nightly rustdoc. The lint `unreachable_pub` makes that exact:
//! whatever is `pub` can be reached. Lines do not say which file an item is in, so code can move.

use std::{collections::BTreeSet, fs, path::Path};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, ImplItem, Item, ItemImpl, TraitItem, UseTree, Visibility};

const CRATES: [&str; 8] = [
    "rheo-core",
    "rheo-any",
    "rheo-http",
    "rheo-sqlite",
    "rheo-postgres",
    "rheo-mongo",
    "rheo-redis",
    "rheo-wal",
];

#[test]
fn the_public_api_is_as_listed() {
    let listing: BTreeSet<String> = CRATES.into_iter().flat_map(list).collect();
    let path = crate::file("api.txt");
    if crate::is_recording() {
        fs::write(&path, listing.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    }
    let listed = fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    let (new, gone) = (&listing - &listed, &listed - &listing);
    assert!(
        new.is_empty() && gone.is_empty(),
        "the public API has changed.\nNew: {new:#?}\nGone: {gone:#?}\nIf that is meant, run \
         `tests/run --record-api`. What a release's manual shows needs a step in CHANGELOG.md."
    );
}

#[test]
fn a_macro_call_is_listed_only_if_it_can_make_something_public() {
    let source = "
        macro_rules! statics { ($name:ident) => { pub(crate) static $name: u8 = 0; }; }
        macro_rules! marked { ($name:ty) => { impl Marker for $name {} }; }
        statics!(HIDDEN);
        marked!(Shown);
        foreign!(static HIDDEN: u8;);
        foreign!(pub static SHOWN: u8;);
    ";
    let items = syn::parse_file(source).unwrap().items;
    let exporting: BTreeSet<String> = items.iter().filter_map(exporting_macro).collect();
    let private: Vec<bool> = items.iter().map(|item| is_private_call(item, &exporting)).collect();
    assert_eq!(private, [false, false, true, false, true, false]);
}

fn list(name: &str) -> Vec<String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
    let (mut items, mut lines) = (Vec::new(), Vec::new());
    gather(read(&source.join("lib.rs")), &source, Some("crate"), &mut items, &mut lines);
    let public: BTreeSet<String> = items.iter().filter_map(public_name).collect();
    let exporting: BTreeSet<String> = items.iter().filter_map(exporting_macro).collect();
    items.retain(|item| !is_private_call(item, &exporting));
    items.iter().for_each(|item| describe(item, &public, &mut lines));
    lines.into_iter().map(|line| format!("{name} {line}")).collect()
}

fn read(file: &Path) -> Vec<Item> {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items
}

/// Flattens a module into `items`. If users can name it, as `path`, its re-exports go to `lines`.
fn gather(
    module: Vec<Item>,
    folder: &Path,
    path: Option<&str>,
    items: &mut Vec<Item>,
    lines: &mut Vec<String>,
) {
    for item in module {
        match item {
            Item::Mod(module) if is_hidden(&module.attrs) => {}
            Item::Mod(module) => {
                let name = module.ident.to_string();
                let content = module.content.map(|(_, items)| items).unwrap_or_else(|| {
                    // The backends' `#[path = "store.rs"] mod *_store`.
                    let name = if name.ends_with("_store") { "store" } else { &name };
                    let files = [format!("{name}.rs"), format!("{name}/mod.rs")];
                    read(
                        &files
                            .map(|it| folder.join(it))
                            .into_iter()
                            .find(|it| it.exists())
                            .unwrap(),
                    )
                });
                let path = path.filter(|_| is_pub(&module.vis)).map(|it| format!("{it}::{name}"));
                gather(content, &folder.join(name), path.as_deref(), items, lines);
            }
            Item::Use(used) if is_pub(&used.vis) && !is_hidden(&used.attrs) => {
                let names = leaves(&used.tree).into_iter();
                lines.extend(names.filter_map(|name| Some(format!("{}: use {name}", path?))));
            }
            item => items.push(item),
        }
    }
}

/// The names that a `use` brings in. A glob keeps its path.
fn leaves(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Group(group) => group.items.iter().flat_map(leaves).collect(),
        UseTree::Path(path) => (leaves(&path.tree).into_iter())
            .map(|leaf| match leaf.as_str() {
                "self" => path.ident.to_string(),
                glob if glob.ends_with('*') => format!("{}::{glob}", path.ident),
                _ => leaf,
            })
            .collect(),
        leaf => vec![text(leaf)],
    }
}

fn public_name(item: &Item) -> Option<String> {
    let (visibility, name) = match item {
        Item::Struct(it) => (&it.vis, &it.ident),
        Item::Enum(it) => (&it.vis, &it.ident),
        Item::Trait(it) => (&it.vis, &it.ident),
        _ => return None,
    };
    is_pub(visibility).then(|| name.to_string())
}

/// The name of the macro that `item` defines, if a call of that macro can add to the API.
fn exporting_macro(item: &Item) -> Option<String> {
    let Item::Macro(it) = item else { return None };
    it.ident.as_ref().filter(|_| can_export(it.mac.tokens.clone())).map(ToString::to_string)
}

/// Whether `item` calls a macro that makes nothing public, by its arguments or by its definition.
fn is_private_call(item: &Item, exporting: &BTreeSet<String>) -> bool {
    let Item::Macro(it) = item else { return false };
    it.ident.is_none()
        && !exporting.contains(&text(&it.mac.path))
        && !can_export(it.mac.tokens.clone())
}

/// Whether `tokens` have an `impl`, or a `pub` that is not restricted, as `pub(crate)` is.
fn can_export(tokens: TokenStream) -> bool {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    (0..tokens.len()).any(|at| match &tokens[at..] {
        [TokenTree::Group(group), ..] => can_export(group.stream()),
        [TokenTree::Ident(word), TokenTree::Group(_), ..] if word == "pub" => false,
        [TokenTree::Ident(word), ..] => word == "pub" || word == "impl",
        _ => false,
    })
}

fn describe(item: &Item, public: &BTreeSet<String>, lines: &mut Vec<String>) {
    let mut add = |owner: &dyn ToTokens, attributes: &[Attribute], item: TokenStream| {
        let promises = ["derive", "non_exhaustive", "cfg", "default"];
        let kept = attributes.iter().filter(|it| promises.iter().any(|n| it.path().is_ident(n)));
        if !is_hidden(attributes) {
            lines.push(format!("{}: {}", text(owner), text(quote!(#(#kept)* #item))));
        }
    };
    match item {
        Item::Struct(it) if is_pub(&it.vis) => {
            let (name, generics) = (&it.ident, &it.generics);
            let private = it.fields.iter().any(|field| !is_pub(&field.vis)).then(|| quote!({ .. }));
            add(name, &it.attrs, quote!(struct #name #generics #private));
            for field in it.fields.iter().filter(|field| is_pub(&field.vis)) {
                add(name, &field.attrs, without_docs(field.to_token_stream()));
            }
        }
        Item::Enum(it) if is_pub(&it.vis) => {
            let name = &it.ident;
            add(name, &it.attrs, quote!(enum #name));
            it.variants.iter().for_each(|it| add(name, &[], without_docs(it.to_token_stream())));
        }
        Item::Trait(it) if is_pub(&it.vis) => {
            let (name, generics, bounds) = (&it.ident, &it.generics, &it.supertraits);
            add(name, &it.attrs, quote!(trait #name #generics: #bounds));
            for member in &it.items {
                let TraitItem::Fn(function) = member else {
                    add(name, &[], without_docs(member.to_token_stream()));
                    continue;
                };
                let (signature, body) = (&function.sig, function.default.as_ref());
                let body = body.map(|_| quote!({ .. }));
                add(name, &function.attrs, quote!(#signature #body));
            }
        }
        Item::Impl(it) if !is_hidden(&it.attrs) => {
            members(it, public).into_iter().for_each(|(attrs, item)| add(&it.self_ty, attrs, item));
        }
        Item::Fn(it) if is_pub(&it.vis) => add(&it.sig.ident, &it.attrs, it.sig.to_token_stream()),
        Item::Const(it) if is_pub(&it.vis) => {
            let (name, kind, value) = (&it.ident, &it.ty, &it.expr);
            add(name, &it.attrs, quote!(const #name: #kind = #value));
        }
        Item::Type(it) if is_pub(&it.vis) => add(&it.ident, &[], without_docs(quote!(#it))),
        // A definition has the methods that it writes, and a call may make a public type.
        Item::Macro(it) => match &it.ident {
            Some(name) => {
                let methods = signatures(it.mac.tokens.clone());
                methods.into_iter().for_each(|method| add(&quote!(#name!), &[], method));
            }
            None => {
                let (name, arguments) = (&it.mac.path, without_docs(it.mac.tokens.clone()));
                if !text(&arguments).contains("pub(") {
                    add(&quote!(#name!), &[], arguments);
                }
            }
        },
        _ => {}
    }
}

/// What an `impl` block gives users.
fn members<'a>(
    block: &'a ItemImpl,
    public: &BTreeSet<String>,
) -> Vec<(&'a [Attribute], TokenStream)> {
    let (generics, filter) = (&block.generics, &block.generics.where_clause);
    let names = |tokens: TokenStream| -> Vec<String> {
        let words = tokens.into_iter().filter(|token| matches!(token, TokenTree::Ident(_)));
        words.map(|word| word.to_string()).collect()
    };
    let Some((_, implemented, _)) = &block.trait_ else {
        let members = block.items.iter().filter_map(|member| match member {
            ImplItem::Fn(it) if is_pub(&it.vis) => Some((&it.attrs[..], it.sig.to_token_stream())),
            ImplItem::Const(it) if is_pub(&it.vis) => Some((&[][..], without_docs(quote!(#it)))),
            ImplItem::Macro(it) => Some((&[][..], it.mac.path.to_token_stream())),
            _ => None,
        });
        return members.collect();
    };
    // An impl is public if its type is, or if it is a public trait's for any type or a foreign one.
    let own = names(block.self_ty.to_token_stream());
    let is_any = |name: &String| generics.type_params().any(|it| it.ident == name);
    let mentioned = names(implemented.to_token_stream()).iter().any(|name| public.contains(name));
    let open = own.first().is_some_and(|name| is_any(name) || name == "Log");
    if !(own.first().is_some_and(|name| public.contains(name)) || open && mentioned) {
        return Vec::new();
    }
    let types = block.items.iter().filter(|member| matches!(member, ImplItem::Type(_)));
    let types = without_docs(quote!(#(#types)*));
    vec![(&block.attrs, quote!(impl #generics #implemented #filter { #types }))]
}

/// Each `pub fn` in a macro's definition, up to its body.
fn signatures(tokens: TokenStream) -> Vec<TokenStream> {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is_body = |token: &&TokenTree| matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace);
    let found = (0..tokens.len()).flat_map(|at| match &tokens[at..] {
        [TokenTree::Group(group), ..] => signatures(group.stream()),
        [TokenTree::Ident(word), rest @ ..] if word == "pub" => {
            let signature = rest.iter().take_while(|token| !is_body(token)).cloned();
            Vec::from_iter(matches!(rest[0], TokenTree::Ident(_)).then(|| signature.collect()))
        }
        _ => Vec::new(),
    });
    found.collect()
}

fn without_docs(tokens: TokenStream) -> TokenStream {
    let mut kept = Vec::new();
    for token in tokens {
        match token {
            TokenTree::Group(group) if group.to_string().starts_with("[doc") => _ = kept.pop(),
            TokenTree::Group(group) => {
                let inner = without_docs(group.stream());
                kept.push(proc_macro2::Group::new(group.delimiter(), inner).into());
            }
            token => kept.push(token),
        }
    }
    kept.into_iter().collect()
}

fn is_pub(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn is_hidden(attributes: &[Attribute]) -> bool {
    let hiding = ["#[doc(hidden)]", "#[cfg(test)]", "#[cfg(feature = \"test-hooks\")]"];
    attributes.iter().any(|attribute| hiding.contains(&&*text(attribute)))
}

/// Tokens, spaced much as rustfmt would.
fn text(tokens: impl ToTokens) -> String {
    let mut text =
        tokens.to_token_stream().to_string().replace("(mut ", "(").replace(", mut ", ", ");
    for tight in ["::", "<", "("] {
        text = text.replace(&format!(" {tight}"), tight).replace(&format!("{tight} "), tight);
    }
    for (loose, tight) in [(" ,", ","), (" :", ":"), (" >", ">"), (" !", "!"), (" ;", ";")] {
        text = text.replace(loose, tight);
    }
    text.replace("& ", "&").replace("# [", "#[").replace(",)", ")").replace("->(", "-> (")
}
