//! Templates, conditions and lazy JSON for pipe.
