//! The tables of functions: those that the loader asks for, and the extensions'.

use crate::{Pointer, commands, compiler, device, graph, pose, profiling};

/// The getters that the loader looks for, each with the slots that it fills and the API version that brought them.
macro_rules! getters {
    ($($getter:ident { $($slot:literal $(since $minor:literal)?: $function:path),* $(,)? })+) => {$(
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, unused_variables)]
        extern "C" fn $getter(version: u32, table: Pointer) -> u32 {
            $(if true $(&& version & 0xffff >= $minor)? {
                table.set($slot * size_of::<usize>(), $function as *const ());
            })*
            0
        }
    )+};
}

getters! {
    zeGetDriverProcAddrTable {
        0: device::drivers,
        1: device::api_version,
        2: device::driver_properties,
        4: device::extension_properties,
        5: device::extension_table,
    }
    zeGetDeviceProcAddrTable { 0: device::devices, 2: device::device_properties, 5: device::queue_groups }
    zeGetContextProcAddrTable { 0: device::create_context, 1: device::destroy_context }
    zeGetMemProcAddrTable { 2: device::allocate, 3: device::free }
    zeGetCommandQueueProcAddrTable { 0: commands::create_queue, 1: commands::destroy_queue, 2: commands::submit }
    zeGetCommandListProcAddrTable {
        0: commands::create_list,
        2: commands::destroy_list,
        3: commands::close_list,
        4: commands::reset_list,
    }
    zeGetCommandListExpProcAddrTable { 2 since 9: commands::next_command, 3 since 9: commands::update_commands }
    zeGetFenceProcAddrTable {
        0: commands::create_fence,
        1: commands::destroy_fence,
        2: commands::wait,
        4: commands::reset_fence,
    }
}

#[unsafe(no_mangle)]
#[allow(non_snake_case)]
extern "C" fn zeGetGlobalProcAddrTable(version: u32, table: Pointer) -> u32 {
    table.set(0, device::init as *const ());
    if version & 0xffff >= 10 && pose::minor() >= 10 {
        table.set(size_of::<usize>(), device::init_drivers as *const ());
    }
    0
}

extern "C" fn forbidden() {
    panic!("a slot is called that is newer than the driver, or that this driver leaves out");
}

macro_rules! slots {
    ($($since:literal: $($function:path),+;)+) => { vec![$($(($since, $function as *const ()),)+)+] };
}

/// An extension's table, as of version `1.minor`. It lives for ever.
pub fn extension(name: &str, minor: u32) -> Option<*const *const ()> {
    let slots = match name {
        "ZE_extension_driver_npu" => slots! { 0: device::registered_table; },
        "ZE_extension_profiling_data" => slots! {
            0: profiling::create_pool, profiling::destroy_pool, profiling::create_profile, profiling::destroy_profile;
            0: profiling::profile_data, forbidden, forbidden;
        },
        _ if name.starts_with("ZE_extension_graph") => slots! {
            0: graph::create_graph, graph::destroy_graph, graph::properties, graph::argument, graph::set_argument;
            0: graph::append_initialize, graph::append_execute, graph::copy_blob, compiler::device_properties;
            1: forbidden, forbidden;
            2: graph::argument_3;
            3: compiler::create_query, compiler::destroy_query, compiler::supported_layers;
            4: graph::last_log;
            5: graph::create_graph_2, compiler::create_query_2, device::memory;
            6: compiler::device_properties_2;
            7: graph::view_blob;
            8: graph::properties_2, graph::initialize;
            11: compiler::options, compiler::has_option;
            12: graph::create_graph_3, graph::properties_3, graph::read_log, graph::destroy_log;
            15: graph::set_argument_2;
            16: graph::evict;
        },
        _ => return None,
    };
    let slot = |(since, function)| if since <= minor { function } else { forbidden as *const () };
    Some(slots.into_iter().map(slot).collect::<Vec<_>>().leak().as_ptr())
}
