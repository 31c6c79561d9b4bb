mod conditions;
mod errors;
mod escaping;
mod helpers;
mod support;
mod values;
