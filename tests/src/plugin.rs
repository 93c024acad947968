//! What a C program calls when it loads this library with `dlopen`.

use crate::work;

#[unsafe(no_mangle)]
extern "C" fn plugin_start() {
    work::start(work::config(1));
}

#[unsafe(no_mangle)]
extern "C" fn plugin_work() {
    let _c = sprofile::ctx!("in plugin");
    work::burn(work::ms(20));
}
