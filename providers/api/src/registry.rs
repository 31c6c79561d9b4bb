use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Fields;
use crate::{InputSpec, OutputSpec, StoreSpec};

/// Declares and decodes a block's fields. It does no I/O, and its result is unused after an error.
pub type Configure<Spec> = Arc<dyn Fn(&mut Fields<'_>) -> Arc<Spec> + Send + Sync>;

/// The providers that a configuration may name.
#[derive(Default)]
pub struct Registry {
    pub inputs: BTreeMap<&'static str, Configure<dyn InputSpec>>,
    pub outputs: BTreeMap<&'static str, Configure<dyn OutputSpec>>,
    pub stores: BTreeMap<&'static str, Configure<dyn StoreSpec>>,
}

impl Registry {
    pub fn input<S: InputSpec>(
        &mut self,
        name: &'static str,
        configure: impl Fn(&mut Fields<'_>) -> S + Send + Sync + 'static,
    ) {
        self.inputs.insert(name, Arc::new(move |fields| Arc::new(configure(fields))));
    }

    pub fn output<S: OutputSpec + 'static>(
        &mut self,
        name: &'static str,
        configure: impl Fn(&mut Fields<'_>) -> S + Send + Sync + 'static,
    ) {
        self.outputs.insert(name, Arc::new(move |fields| Arc::new(configure(fields))));
    }

    pub fn store<S: StoreSpec + 'static>(
        &mut self,
        name: &'static str,
        configure: impl Fn(&mut Fields<'_>) -> S + Send + Sync + 'static,
    ) {
        self.stores.insert(name, Arc::new(move |fields| Arc::new(configure(fields))));
    }
}
