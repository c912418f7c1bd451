//! The words of the dump format. Dumps outlive releases, so nothing here may change.

/// The value of `format` in a dump's first line, and of `end` in its last.
pub(super) const NAME: &str = "harebell-dump";
pub(super) const VERSION: u64 = 1;

/// What starts a type tag, and a header name that is not written as it is.
pub(super) const MARK: char = '$';
/// What starts a header name that is not UTF-8.
pub(super) const BASE64_NAME: &str = "$base64:";

/// The type tags. Each is the only key of an object.
pub(super) mod tag {
    pub(crate) const BASE64: &str = "$base64";
    pub(crate) const BYTES: &str = "$bytes";
    pub(crate) const I8: &str = "$i8";
    pub(crate) const U8: &str = "$u8";
    pub(crate) const I16: &str = "$i16";
    pub(crate) const U16: &str = "$u16";
    pub(crate) const I32: &str = "$i32";
    pub(crate) const U32: &str = "$u32";
    pub(crate) const I64: &str = "$i64";
    pub(crate) const LONG_LONG: &str = "$longlong";
    pub(crate) const F32: &str = "$f32";
    pub(crate) const F64: &str = "$f64";
    pub(crate) const DECIMAL: &str = "$decimal";
    pub(crate) const TIMESTAMP: &str = "$timestamp";
}

/// Calls a macro with the key, getter and setter of each property that is text.
macro_rules! text_properties {
    ($each:ident) => {
        $each!("content_type", content_type, set_content_type);
        $each!("content_encoding", content_encoding, set_content_encoding);
        $each!("correlation_id", correlation_id, set_correlation_id);
        $each!("reply_to", reply_to, set_reply_to);
        $each!("expiration", expiration, set_expiration);
        $each!("message_id", message_id, set_message_id);
        $each!("type", message_type, set_message_type);
        $each!("user_id", user_id, set_user_id);
        $each!("app_id", app_id, set_app_id);
        $each!("cluster_id", cluster_id, set_cluster_id);
    };
}

pub(super) use text_properties;
