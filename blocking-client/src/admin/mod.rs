//! The jobs of an operator. None of them can lose a message.
