//! Process topologies. A request to reorder ranks is declined, as the standard allows.

use rankwire_comm::{Cartesian, DistributedGraph, Edge, Graph, Neighbour, Resource, Topology};
use rankwire_engine as engine;

use super::{NewComm, member};
use crate::prelude::*;

pub fn topo_test(mpi: &mut Mpi, comm: CommRef, status: Out<i32>) -> Result<()> {
    status.set(match comm.topology() {
        None => mpi.abi.UNDEFINED,
        Some(Topology::Cartesian(_)) => mpi.abi.CART,
        Some(Topology::Graph(_)) => mpi.abi.GRAPH,
        Some(Topology::Distributed(_)) => mpi.abi.DIST_GRAPH,
    })
}

pub fn get_hw_resource_info(mpi: &mut Mpi, info: Out<InfoRef>) -> Result<()> {
    let confined = Resource::ALL.map(|resource| (resource.name(), resource.instance().is_some().to_string()));
    info.set(InfoRef::from_info(mpi, confined.into_iter().collect()))
}

fn read_dims(mpi: &Mpi, dims: &Array<u32>, count: usize) -> Result<Vec<u32>> {
    dims.read(mpi, count).map_err(|error| Error::new(ErrorClass::Dims, error.message()))
}

pub fn dims_create(mpi: &mut Mpi, size: u32, ndims: usize, dims: Array<u32>) -> Result<()> {
    let mut lengths = read_dims(mpi, &dims, ndims)?;
    rankwire_comm::balanced_dims(size, &mut lengths)?;
    dims.write(lengths)
}

pub fn cart_create(
    mpi: &mut Mpi,
    comm: CommRef,
    ndims: usize,
    dims: Array<u32>,
    periods: Array<bool>,
    _: bool,
    new: NewComm,
) -> Result<()> {
    let (dims, periods) = (read_dims(mpi, &dims, ndims)?, periods.read(mpi, ndims)?);
    let made = comm.cartesian(mpi, &dims, &periods).or_else(|error| new.set(None).and(Err(error)))?;
    new.set_child(mpi, &comm, made)
}

pub fn cart_map(
    mpi: &mut Mpi,
    comm: CommRef,
    ndims: usize,
    dims: Array<u32>,
    periods: Array<bool>,
    rank: Out<u32>,
) -> Result<()> {
    let grid = Cartesian::new(&read_dims(mpi, &dims, ndims)?, &periods.read(mpi, ndims)?)?;
    rank.set_or_undefined(comm.rank_among_first(grid.size())?.map(|rank| rank.0))
}

pub fn cart_sub(mpi: &mut Mpi, comm: CommRef, keep: Array<bool>, new: NewComm) -> Result<()> {
    let keep = keep.read(mpi, comm.as_cartesian()?.dims().len())?;
    let made = comm.subgrid(mpi, &keep)?;
    new.set_child(mpi, &comm, made)
}

pub fn cartdim_get(_: &mut Mpi, comm: CommRef, ndims: Out<usize>) -> Result<()> {
    ndims.set(comm.as_cartesian()?.dims().len())
}

pub fn cart_get(
    _: &mut Mpi,
    comm: CommRef,
    room: usize,
    dims: Array<u32>,
    periods: Array<bool>,
    coords: Array<u32>,
) -> Result<()> {
    let grid = comm.as_cartesian()?;
    dims.write(grid.dims().iter().copied().take(room))?;
    periods.write(grid.periods().iter().copied().take(room))?;
    coords.write(grid.coords(comm.rank()).into_iter().take(room))
}

pub fn cart_coords(_: &mut Mpi, comm: CommRef, rank: Rank, room: usize, coords: Array<u32>) -> Result<()> {
    let all = comm.as_cartesian()?.coords(member(rank, comm.size())?);
    if room < all.len() {
        return Err(Error::new(
            ErrorClass::Arg,
            format!("maxdims is {room}, but the grid has {} dimensions", all.len()),
        ));
    }
    coords.write(all)
}

pub fn cart_rank(mpi: &mut Mpi, comm: CommRef, coords: Array<i32>, rank: Out<u32>) -> Result<()> {
    let grid = comm.as_cartesian()?;
    rank.set(grid.rank_at(&coords.read(mpi, grid.dims().len())?)?.0)
}

fn or_null(rank: Option<engine::Rank>) -> Rank {
    rank.map_or(Rank::Null, |rank| Rank::Is(rank.0 as i32))
}

pub fn cart_shift(
    _: &mut Mpi,
    comm: CommRef,
    direction: usize,
    steps: i32,
    source: Out<Rank>,
    dest: Out<Rank>,
) -> Result<()> {
    let ends = comm.as_cartesian()?.shift(comm.rank(), direction, steps)?;
    let [before, after] = ends.map(or_null);
    source.set(before).and(dest.set(after))
}

fn read_graph(mpi: &Mpi, size: usize, index: Array<u32>, edges: Array<i32>) -> Result<Graph> {
    let index = index.read(mpi, size)?;
    Graph::new(&index, &edges.read(mpi, index.last().map_or(0, |&count| count as usize))?)
}

fn write_ranks(to: Array<u32>, room: usize, ranks: &[engine::Rank]) -> Result<()> {
    to.write(ranks.iter().take(room).map(|rank| rank.0))
}

pub fn graph_create(
    mpi: &mut Mpi,
    comm: CommRef,
    size: usize,
    index: Array<u32>,
    edges: Array<i32>,
    _: bool,
    new: NewComm,
) -> Result<()> {
    let graph = read_graph(mpi, size, index, edges)?;
    let made = comm.graph(mpi, graph).or_else(|error| new.set(None).and(Err(error)))?;
    new.set_child(mpi, &comm, made)
}

/// Ranks keep their order, so the edges do not matter.
pub fn graph_map(_: &mut Mpi, comm: CommRef, size: u32, _: Address, _: Address, rank: Out<u32>) -> Result<()> {
    rank.set_or_undefined(comm.rank_among_first(size)?.map(|rank| rank.0))
}

pub fn graphdims_get(_: &mut Mpi, comm: CommRef, nodes: Out<u32>, edges: Out<usize>) -> Result<()> {
    let graph = comm.as_graph()?;
    nodes.set(graph.size()).and(edges.set(graph.edges().len()))
}

pub fn graph_get(
    _: &mut Mpi,
    comm: CommRef,
    index_room: usize,
    edge_room: usize,
    index: Array<u32>,
    edges: Array<u32>,
) -> Result<()> {
    let graph = comm.as_graph()?;
    index.write(graph.index().iter().copied().take(index_room)).and(write_ranks(edges, edge_room, graph.edges()))
}

pub fn graph_neighbors_count(_: &mut Mpi, comm: CommRef, rank: Rank, count: Out<usize>) -> Result<()> {
    count.set(comm.as_graph()?.neighbours(member(rank, comm.size())?).len())
}

pub fn graph_neighbors(_: &mut Mpi, comm: CommRef, rank: Rank, room: usize, neighbours: Array<u32>) -> Result<()> {
    write_ranks(neighbours, room, comm.as_graph()?.neighbours(member(rank, comm.size())?))
}

fn is_weighted(mpi: &Mpi, weights: &Array<i32>) -> bool {
    weights.address() != mpi.abi.UNWEIGHTED
}

fn read_links(
    mpi: &Mpi,
    comm: &CommRef,
    count: usize,
    ranks: &Array<Rank>,
    weights: &Array<i32>,
) -> Result<Vec<Neighbour>> {
    if count != 0 && weights.address() == mpi.abi.WEIGHTS_EMPTY {
        return Err(Error::new(
            ErrorClass::Arg,
            format!("the weights are MPI_WEIGHTS_EMPTY, but there are {count} edges"),
        ));
    }
    let weight = |index| if is_weighted(mpi, weights) { weights.get(mpi, index) } else { Ok(1) };
    (0..count)
        .map(|index| {
            let rank = ranks.get(mpi, index)?.or_null(comm.size() as usize)?.map(engine::Rank);
            Ok(Neighbour { rank, weight: weight(index)? })
        })
        .collect()
}

pub fn dist_graph_create_adjacent(
    mpi: &mut Mpi,
    comm: CommRef,
    indegree: usize,
    sources: Array<Rank>,
    source_weights: Array<i32>,
    outdegree: usize,
    destinations: Array<Rank>,
    destination_weights: Array<i32>,
    info: Info,
    _: bool,
    new: Out<CommRef>,
) -> Result<()> {
    let graph = DistributedGraph {
        sources: read_links(mpi, &comm, indegree, &sources, &source_weights)?,
        destinations: read_links(mpi, &comm, outdegree, &destinations, &destination_weights)?,
        is_weighted: is_weighted(mpi, &source_weights) || is_weighted(mpi, &destination_weights),
    };
    let made = comm.adjacent_graph(mpi, graph)?;
    new.set(comm.child(mpi, made).with_hints(mpi, &info)?)
}

pub fn dist_graph_create(
    mpi: &mut Mpi,
    comm: CommRef,
    n: usize,
    sources: Array<Rank>,
    degrees: Array<usize>,
    destinations: Array<Rank>,
    weights: Array<i32>,
    info: Info,
    _: bool,
    new: Out<CommRef>,
) -> Result<()> {
    let degrees = degrees.read(mpi, n)?;
    let mut links = read_links(mpi, &comm, degrees.iter().sum(), &destinations, &weights)?.into_iter();
    let mut edges = Vec::new();
    for (index, degree) in degrees.into_iter().enumerate() {
        let from = member(sources.get(mpi, index)?, comm.size())?;
        edges.extend(links.by_ref().take(degree).map(|to| Edge { from, to }));
    }
    let is_weighted = is_weighted(mpi, &weights);
    let made = comm.distributed_graph(mpi, &edges, is_weighted)?;
    new.set(comm.child(mpi, made).with_hints(mpi, &info)?)
}

pub fn dist_graph_neighbors_count(
    _: &mut Mpi,
    comm: CommRef,
    indegree: Out<usize>,
    outdegree: Out<usize>,
    weighted: Out<bool>,
) -> Result<()> {
    let graph = comm.as_distributed_graph()?;
    indegree.set(graph.sources.len()).and(outdegree.set(graph.destinations.len())).and(weighted.set(graph.is_weighted))
}

pub fn dist_graph_neighbors(
    mpi: &mut Mpi,
    comm: CommRef,
    source_room: usize,
    sources: Array<Rank>,
    source_weights: Array<i32>,
    destination_room: usize,
    destinations: Array<Rank>,
    destination_weights: Array<i32>,
) -> Result<()> {
    let graph = comm.as_distributed_graph()?;
    let write = |links: &[Neighbour], room, ranks: Array<Rank>, weights: Array<i32>| {
        let is_wanted = graph.is_weighted && is_weighted(mpi, &weights) && weights.address() != mpi.abi.WEIGHTS_EMPTY;
        ranks.write(links.iter().take(room).map(|link| or_null(link.rank)))?;
        weights.write(links.iter().take(if is_wanted { room } else { 0 }).map(|link| link.weight))
    };
    write(&graph.sources, source_room, sources, source_weights)?;
    write(&graph.destinations, destination_room, destinations, destination_weights)
}
