# The few calls of a GPU package that the workers need, made straight to the driver.
const libcuda = "libcuda.so.1"

check(status) = status == 0 || error("the driver returned $status")

function select_device(device)
    context = Ref{Ptr{Cvoid}}()
    check(@ccall libcuda.cuInit(0::Cuint)::Cint)
    check(@ccall libcuda.cuDevicePrimaryCtxRetain(context::Ptr{Ptr{Cvoid}}, device::Cint)::Cint)
    check(@ccall libcuda.cuCtxSetCurrent(context[]::Ptr{Cvoid})::Cint)
end

# As a library does when it is loaded: it needs a context, and takes device 0 if there is none.
function start_library()
    context = Ref{Ptr{Cvoid}}()
    check(@ccall libcuda.cuInit(0::Cuint)::Cint)
    check(@ccall libcuda.cuCtxGetCurrent(context::Ptr{Ptr{Cvoid}})::Cint)
    context[] == C_NULL && select_device(0)
end

function allocate(bytes)
    check(@ccall libcuda.cuMemAlloc_v2(Ref{UInt64}()::Ptr{UInt64}, bytes::Csize_t)::Cint)
end
