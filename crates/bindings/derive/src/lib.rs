//! The derive macro of the `rankwire` crate, which re-exports it.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, parse_macro_input, parse_quote};

/// Implements `rankwire::Element` for a struct whose fields all implement it.
#[proc_macro_derive(Element)]
pub fn derive_element(input: TokenStream) -> TokenStream {
    let DeriveInput { ident, mut generics, data, attrs, .. } = parse_macro_input!(input);
    let refuse = |message| syn::Error::new_spanned(&ident, message).into_compile_error().into();
    let Data::Struct(data) = data else {
        return refuse("only a struct can be an Element, since a message may hold any bits: send an integer instead");
    };
    let mut representations = attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let is_ordered = representations.any(|list| {
        let mut words = list.tokens.clone().into_iter().map(|token| token.to_string());
        list.path.is_ident("repr") && words.any(|word| word == "C" || word == "transparent")
    });
    if !is_ordered {
        return refuse("add #[repr(C)], so that every program in the job lays this struct out alike");
    }

    let (names, types): (Vec<_>, Vec<_>) = data.fields.members().zip(data.fields.iter().map(|field| &field.ty)).unzip();
    let bounds = &mut generics.make_where_clause().predicates;
    bounds.extend(types.iter().map(|field| -> syn::WherePredicate { parse_quote!(#field: ::rankwire::Element) }));
    bounds.push(parse_quote!(Self: Copy + Send + Sync + 'static));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let implementation = quote! {
        // SAFETY: a struct has no bytes but its fields' and padding, and any bits are a value of each field.
        unsafe impl #parameters ::rankwire::Element for #ident #arguments #bounds {
            const DATA_SIZE: usize = 0 #(+ <#types as ::rankwire::Element>::DATA_SIZE)*;

            fn data_runs(offset: usize, visit: &mut dyn FnMut(usize, usize)) {
                #(<#types as ::rankwire::Element>::data_runs(offset + ::core::mem::offset_of!(Self, #names), visit);)*
            }
        }
    };
    implementation.into()
}
